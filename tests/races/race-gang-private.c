// expect: race
// The pair is each gang's own, and so its workers share it.
// says: `private(pair)`
// says: worker
#include <stdio.h>
#define N 64

int main(void) {
  float out[4][N], pair[2];
  int flip = 0;
#pragma acc parallel loop gang num_workers(4) copyout(out) private(pair)
  for (int row = 0; row < 4; row++) {
#ifdef FIXED
#pragma acc loop worker private(pair)
#else
#pragma acc loop worker
#endif
    for (int i = 0; i < N; i++) {
      pair[i % 2] = i; // <- here
      out[row][i] = pair[(i + flip) % 2];
    }
  }
  printf("%g\n", out[3][N - 1]);
  return out[3][N - 1] != N - 1;
}
