// expect: race
// Taking chunks and a lock orders some of the threads' work by chance, but not for the program to rely on.
// says: `private(t)`
#include <stdio.h>
#define N 64

int main(void) {
  int out[N], calls = 0, t = 0;
#ifdef FIXED
#pragma omp target parallel for schedule(dynamic) map(from: out) map(tofrom: calls) private(t)
#else
#pragma omp target parallel for schedule(dynamic) map(from: out) map(tofrom: calls, t)
#endif
  for (int i = 0; i < N; i++) {
    t = 2 * i; // <- here
#pragma omp critical
    calls++;
    out[i] = t;
  }
  printf("%d %d\n", out[N - 1], calls);
  return out[N - 1] != 2 * (N - 1) || calls != N;
}
