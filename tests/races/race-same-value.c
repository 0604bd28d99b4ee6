// expect: race
// Every thread that finds a negative number stores the same 1.
// says: warning[race]: `found`
#include <stdio.h>
#define N 256

int main(void) {
  int x[N], found = 0;
  for (int i = 0; i < N; i++) x[i] = i % 5 - 1;
#pragma omp target teams distribute parallel for map(to: x) map(tofrom: found)
  for (int i = 0; i < N; i++)
    if (x[i] < 0) {
#ifdef FIXED
#pragma omp atomic write
#endif
      found = 1; // <- here
    }
  printf("%d\n", found);
  return found != 1;
}
