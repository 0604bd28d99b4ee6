// expect: crash
// A recursion with a wrong end condition overflows the device's stack. Every mapping is right.
// says: overflow
#include <stdio.h>

#pragma omp begin declare target
int stride = 2;

static int countdown(int k)
{
    volatile int frame[8] = {k};
    return k == 0 ? 0 : countdown(k - stride) + (frame[0] == k); // <- here
}
#pragma omp end declare target

int main(void)
{
    int steps = 0;
#pragma omp target map(from: steps)
#ifdef FIXED
    steps = countdown(8);
#else
    steps = countdown(7);
#endif
    printf("%d steps\n", steps);
    return steps != 4;
}
