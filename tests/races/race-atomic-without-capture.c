// expect: race
// The count is raised atomically, but read apart from that, when others may have raised it again.
// says: atomic capture
#include <stdio.h>
#define N 256

int main(void) {
  int count = 0, mine[N];
#pragma omp target teams distribute parallel for map(tofrom: count) map(from: mine)
  for (int i = 0; i < N; i++) {
#ifdef FIXED
#pragma omp atomic capture
    mine[i] = ++count;
#else
#pragma omp atomic // <- here
    ++count;
    mine[i] = count;
#endif
  }
  int sum = 0;
  for (int i = 0; i < N; i++) sum += mine[i];
  printf("%d\n", sum);
  return sum != N * (N + 1) / 2;
}
