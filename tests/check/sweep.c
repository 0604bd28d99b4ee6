// The device changes all of a large array. The host overwrites all but one element, and then reads them all.
#include <stdio.h>
#include <stdlib.h>

enum { N = 40000, MISSED = N / 2 + 300 };

int main(void)
{
    double *field = calloc(N, sizeof *field), sum = 0;
#pragma omp target teams distribute parallel for map(to: field[0:N])
    for (int i = 0; i < N; i++)
        field[i] = 1.0 / (i + 3);
    for (int i = 0; i < N; i++)
        if (i != MISSED)
            field[i] = 0;
    for (int i = 0; i < N; i++)
        sum += field[i];
    printf("%g\n", sum);
}
