// expect: out-of-bounds
// The section that is copied back is so much longer than the array that it leaves the host's memory.
#include <stdio.h>
#include <stdlib.h>

int main(void)
{
    int rows = 1000;
    double *diagonal = malloc(rows * sizeof *diagonal);

#ifdef FIXED
#pragma omp target map(from: diagonal[0:rows])
#else
#pragma omp target map(from: diagonal[0:rows * rows]) // <- here
#endif
    for (int i = 0; i < rows; i++)
        diagonal[i] = 2;

    double last = diagonal[rows - 1];
    printf("last %g\n", last);
    free(diagonal);
    return last != 2;
}
