// expect: uninitialized
// A gang's own array, which lies in shared memory, is accumulated into before it is cleared.
// says: `partial`
#include <stdio.h>
#define N 32

int main(void) {
  double out[4], partial[N];
#pragma acc parallel loop gang copyout(out) private(partial)
  for (int row = 0; row < 4; row++) {
#ifdef FIXED
#pragma acc loop vector
    for (int i = 0; i < N; i++) partial[i] = 0;
#endif
#pragma acc loop vector
    for (int i = 0; i < N; i++)
      partial[i] += i; // <- here
    out[row] = partial[row];
  }
  printf("%g\n", out[3]);
  return out[3] != 3;
}
