// expect: leak
// The device address is looked up after it has been disassociated, so each round frees a null pointer and loses 4 MB.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#define N 500000

int main(void)
{
    if (omp_get_num_devices() == 0)
        return 0;
    double sum = 0;
    for (int round = 0; round < 10; round++) {
        double *state = calloc(N, sizeof *state);
        void *there = omp_target_alloc(N * sizeof *state, 0); // <- here
        omp_target_associate_ptr(state, there, N * sizeof *state, 0, 0);
#pragma omp target map(always, to: state[0:N]) map(tofrom: sum)
        sum += state[N - 1] + 1;
#ifdef FIXED
        there = omp_get_mapped_ptr(state, 0);
        omp_target_disassociate_ptr(state, 0);
#else
        omp_target_disassociate_ptr(state, 0);
        there = omp_get_mapped_ptr(state, 0);
#endif
        omp_target_free(there, 0);
        free(state);
    }
    printf("sum %g\n", sum);
    return sum != 10;
}
