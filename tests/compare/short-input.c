// expect: mismatch
// The last difference reads one element more than is mapped.
// says: `dx`: the results differ in run 1 of this region: `dx[999]` is 1.0 on the host and NaN on the device
// says: just outside the 8000 bytes of `x`
#include <stdlib.h>
#ifdef FIXED
#define POINTS n + 1
#else
#define POINTS n
#endif

int main(void) {
  int n = 1000;
  double *x = malloc((n + 1) * sizeof *x), *dx = malloc(n * sizeof *dx);
  for (int i = 0; i <= n; i++) x[i] = i;
#pragma omp target teams distribute parallel for map(to: x[0:POINTS]) map(from: dx[0:n]) // <- here
  for (int i = 0; i < n; i++) dx[i] = x[i + 1] - x[i];
  return dx[n - 1] != 1;
}
