// `acc_copyin_async` has taken its bytes when it returns, as with libgomp on CUDA.
// flags: -O1
#include <openacc.h>
#include <stdio.h>

enum { N = 100 };

int main(void)
{
    static int frame[N];
    for (int i = 0; i < N; i++)
        frame[i] = 1;
    acc_copyin_async(frame, sizeof frame, 3);
    for (int i = 0; i < N; i++)
        frame[i] = 7;
    acc_wait(3);

    int sum = 0;
#pragma acc parallel loop present(frame) reduction(+: sum)
    for (int i = 0; i < N; i++)
        sum += frame[i];
    acc_delete(frame, sizeof frame);

    printf("%d\n", sum);
    return sum != N;
}
