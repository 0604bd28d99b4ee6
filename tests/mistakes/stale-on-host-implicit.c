// expect: stale-on-host
// The array is mapped implicitly, and only to the device. `sum`, on the same lines, is right.
// says: `tally`
#include <stdio.h>

int main(void)
{
    int tally[2] = {0}, sum = 0;
#ifdef FIXED
#pragma omp target map(from: sum)
#else
#pragma omp target defaultmap(to: aggregate) map(from: sum)
#endif
    {
        tally[0] = 4;
        sum = 10;
    }
    printf("%d of %d\n", sum, tally[0]); // <- here
    return tally[0] != 4;
}
