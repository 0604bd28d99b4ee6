// expect: missing-wait
// The host reads the destination of `omp_target_memcpy_async` without a `taskwait`.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#define N 1000

int main(void)
{
    int device = omp_get_default_device(), host = omp_get_initial_device();
    double *here = calloc(N, sizeof *here), *there = omp_target_alloc(N * sizeof *there, device), last;
#pragma omp target teams distribute parallel for is_device_ptr(there)
    for (int i = 0; i < N; i++)
        there[i] = 2;

#pragma omp parallel num_threads(1)
    {
        omp_target_memcpy_async(here, there, N * sizeof *here, 0, 0, host, device, 0, NULL);
#ifdef FIXED
#pragma omp taskwait
#endif
        last = here[N - 1]; // <- here
    }
    omp_target_free(there, device);
    free(here);
    printf("last %g\n", last);
    return last != 2;
}
