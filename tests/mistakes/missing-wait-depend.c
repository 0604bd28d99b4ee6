// expect: missing-wait
// Two `nowait` regions use the same array, and no dependence orders them.
#include <stdio.h>

enum { N = 500 };
static int a[N], b[N];

int main(void)
{
#pragma omp target data map(to: a) map(from: b)
    {
#pragma omp target nowait depend(out: a)
        for (int i = 0; i < N; i++)
            a[i] = i + 1;
#ifdef FIXED
#pragma omp target nowait depend(in: a) depend(out: b)
#else
#pragma omp target nowait depend(out: b)
#endif
        for (int i = 0; i < N; i++)
            b[i] = a[i]; // <- here
#pragma omp taskwait
    }
    printf("%d\n", b[N - 1]);
    return b[N - 1] != N;
}
