// expect: out-of-bounds
// The section's length is given in bytes, so it runs far past the end of the host's allocation.
#include <stdio.h>
#include <stdlib.h>

int main(void)
{
    int n = 100;
    double *level = calloc(n, sizeof *level);

#ifdef FIXED
#pragma omp target map(tofrom: level[0:n])
#else
#pragma omp target map(tofrom: level[0:n * sizeof *level]) // <- here
#endif
    for (int i = 0; i < n; i++)
        level[i] += i;

    double top = level[n - 1];
    printf("top %g\n", top);
    free(level);
    return top != n - 1;
}
