// expect: race
// Two iterations may count the same bin: the atomic directive is missing.
// says: `bins`
// says: put `#pragma acc atomic` before the statement
#include <stdio.h>
#define N 512

int main(void) {
  int bins[8] = {0}, keys[N];
  for (int i = 0; i < N; i++) keys[i] = i * 7 % 8;
#pragma acc parallel loop copyin(keys) copy(bins)
  for (int i = 0; i < N; i++) {
#ifdef FIXED
#pragma acc atomic
#endif
    bins[keys[i]]++; // <- here
  }
  printf("%d\n", bins[0]);
  return bins[0] != N / 8;
}
