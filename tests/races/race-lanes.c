// expect: race
// A running sum is made a vector loop, in which each lane needs its neighbour's result.
// says: vector lane
// says: `loop seq`
#include <stdio.h>
#define N 24

int main(void) {
  int sums[4][N];
  for (int row = 0; row < 4; row++)
    for (int i = 0; i < N; i++) sums[row][i] = 1;
#pragma acc parallel loop gang copy(sums)
  for (int row = 0; row < 4; row++) {
#ifdef FIXED
#pragma acc loop seq
#else
#pragma acc loop vector
#endif
    for (int i = 1; i < N; i++)
      sums[row][i] = sums[row][i - 1] + 1; // <- here
  }
  printf("%d\n", sums[3][N - 1]);
  return sums[3][N - 1] != N;
}
