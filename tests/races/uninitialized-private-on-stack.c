// expect: uninitialized
// Only the first of a private array's elements is set, and an earlier region has left numbers on the same stack.
// says: `offsets`
#include <stdio.h>
#define N 64

int main(void) {
  int out[N], offsets[2] = {5, 5}, which = 1;
#pragma omp target teams distribute parallel for map(from: out)
  for (int i = 0; i < N; i++) {
    volatile int scratch[64];
    for (int k = 0; k < 64; k++) scratch[k] = 5;
    out[i] = scratch[i];
  }
#ifdef FIXED
#pragma omp target teams distribute parallel for map(from: out) firstprivate(offsets)
#else
#pragma omp target teams distribute parallel for map(from: out) private(offsets)
#endif
  for (int i = 0; i < N; i++) {
    offsets[1 - which] = i;
    out[i] = offsets[which]; // <- here
  }
  printf("%d\n", out[0]);
  return out[0] != 5;
}
