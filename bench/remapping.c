// Maps one array of 512 KB anew for each of 4,000 small regions.
#include <stdio.h>

enum { ROWS = 4000, COLUMNS = 32 };
static int table[ROWS][COLUMNS];

int main(void)
{
    for (int row = 0; row < ROWS; row++) {
#pragma omp target map(tofrom: table)
        for (int column = 0; column < COLUMNS; column++)
            table[row][column] = row + column;
    }
    printf("%d\n", table[ROWS - 1][COLUMNS - 1]);
    return table[ROWS - 1][COLUMNS - 1] != ROWS + COLUMNS - 2;
}
