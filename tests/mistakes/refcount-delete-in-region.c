// expect: refcount
// `delete` of a slice removes the whole array under an open data region, whose end then copies nothing back.
// says: map(release
#include <stdio.h>
#define N 1000

int count[N];

int main(void)
{
#pragma omp target data map(tofrom: count)
    {
#pragma omp target enter data map(to: count[10:20])
#pragma omp target teams distribute parallel for
        for (int i = 0; i < N; i++)
            count[i] = 7;
#ifdef FIXED
#pragma omp target exit data map(release: count[10:20])
#else
#pragma omp target exit data map(delete: count[10:20]) // <- here
#endif
    }
    printf("count %d\n", count[500]);
    return count[500] != 7;
}
