// expect: none
// Regions that nothing orders share a counter, but change it only atomically.
#include <stdio.h>

int main(void)
{
    static double total[4];
#pragma omp target data map(tofrom: total)
    {
        for (int part = 1; part <= 3; part++) {
#pragma omp target nowait
#pragma omp atomic
            total[0] += part;
        }
#pragma omp taskwait
    }
    printf("%g\n", total[0]);
    return total[0] != 6;
}
