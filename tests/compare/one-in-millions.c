// expect: mismatch
// At one step the host changes one element, and does not send it.
// says: `u`: the results differ in run 500 of this region: `u[7654]` is 600.0 on the host and 500.0 on the device
// says: 1 of 10000 values differ
#include <stdlib.h>
#ifndef N
#define N 10000
#endif

int main(void) {
  double *u = calloc(N, sizeof *u);
#pragma omp target data map(tofrom: u[0:N])
  for (int step = 1; step <= 510; step++) {
    if (step == 500) {
      u[7654] = 599;
#ifdef FIXED
#pragma omp target update to(u[7654:1])
#endif
    }
#pragma omp target teams distribute parallel for // <- here
    for (int i = 0; i < N; i++) u[i] += 1;
  }
  return u[7654] != 610;
}
