// expect: none
// The copies differ in a halo that nothing writes, and in a next input that the host has ready. A float sum is reordered.
// says: the comparison was complete
#include <math.h>
#define N 100000

int main(void) {
  static float x[2 * N], y[N + 2];
  float sum = 0;
  for (int i = 0; i < 2 * N; i++) x[i] = 0.1f + i % 3;
#pragma acc data copyin(x) create(y)
  {
    for (int i = N; i < 2 * N; i++) x[i] = -1;
#pragma acc parallel loop async(1) present(x, y)
    for (int i = 1; i <= N; i++) y[i] = sinf(x[i - 1]) * x[i - 1] + 0.3f;
#pragma acc wait
#pragma acc parallel loop present(y) reduction(+: sum)
    for (int i = 1; i <= N; i++) sum += y[i];
  }
  return x[N] != -1 || !(sum > N / 2);
}
