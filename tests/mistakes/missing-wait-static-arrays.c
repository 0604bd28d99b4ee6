// expect: missing-wait
// Nothing orders queue 2's read after queue 1's write.
// says: error[missing-wait]: `a`
#include <stdio.h>

enum { N = 400 };

int main(void)
{
    static double a[N], b[N];
#pragma acc data copyin(a) copyout(b)
    {
#pragma acc parallel loop async(1)
        for (int i = 0; i < N; i++)
            a[i] = 3;
#ifdef FIXED
#pragma acc wait(1) async(2)
#endif
#pragma acc parallel loop async(2)
        for (int i = 0; i < N; i++)
            b[i] = a[i]; // <- here
#pragma acc wait
    }
    printf("%g\n", b[N - 1]);
    return b[N - 1] != 3;
}
