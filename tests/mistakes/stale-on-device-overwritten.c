// expect: stale-on-device
// `always, to` sends the host's old values over the ones that the first region has computed.
// says: the old value was sent here
#include <stdio.h>

enum { N = 300 };

int main(void)
{
    double level[N] = {0}, total = 0;
#pragma omp target data map(to: level)
    {
#pragma omp target teams distribute parallel for
        for (int i = 0; i < N; i++)
            level[i] += 2;
#ifdef FIXED
#pragma omp target map(to: level) map(tofrom: total)
#else
#pragma omp target map(always, to: level) map(tofrom: total)
#endif
        for (int i = 0; i < N; i++)
            total += level[i]; // <- here
    }
    printf("%g\n", total);
    return total != 2 * N;
}
