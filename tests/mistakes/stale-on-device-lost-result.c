// expect: stale-on-device
// The first region's results are dropped, and the host's older copy goes to the second.
// says: copy(field)
#include <stdio.h>

enum { N = 400 };

int main(void)
{
    static double field[N];
#ifdef FIXED
#pragma acc parallel loop copy(field)
#else
#pragma acc parallel loop copyin(field)
#endif
    for (int i = 0; i < N; i++)
        field[i] += 2;

    double total = 0;
#pragma acc parallel loop copyin(field) reduction(+ : total)
    for (int i = 0; i < N; i++)
        total += field[i]; // <- here
    printf("%g\n", total);
    return total != 2 * N;
}
