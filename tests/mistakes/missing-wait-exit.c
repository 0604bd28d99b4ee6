// expect: missing-wait
// A synchronous `exit data` copies and releases an array that a queued kernel has yet to write.
#include <stdio.h>
#include <stdlib.h>
#define N 1000

int main(void)
{
    double *level = calloc(N, sizeof *level);
#pragma acc enter data copyin(level[0:N])
#pragma acc parallel loop present(level[0:N]) async(1)
    for (int i = 0; i < N; i++)
        level[i] += 2;

#ifdef FIXED
#pragma acc wait(1)
#endif
#pragma acc exit data copyout(level[0:N]) // <- here
    double last = level[N - 1];
    printf("last %g\n", last);
    free(level);
    return last != 2;
}
