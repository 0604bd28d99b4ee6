// expect: unmapped-access
// The data is mapped, but the region has no clause for the pointer, so GCC passes the host's address as firstprivate.
// says: present(heat[
#include <stdio.h>
#include <stdlib.h>

int main(void)
{
    int n = 64;
    float *heat = calloc(n, sizeof *heat);
#pragma acc enter data copyin(heat[0:n])

#ifdef FIXED
#pragma acc parallel loop present(heat[0:n])
#else
#pragma acc parallel loop
#endif
    for (int i = 0; i < n; i++)
        heat[i] += 1; // <- here

#pragma acc exit data copyout(heat[0:n])
    float last = heat[n - 1];
    printf("last %g\n", last);
    free(heat);
    return last != 1;
}
