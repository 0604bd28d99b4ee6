// GCC maps a `simd` loop's counter both ways. It must not come back into the frame of another function.
#include "check.h"

enum { N = 50000 };
static int a[N];

static __attribute__((noinline)) void add(int by) {
  int i;
#pragma omp target teams distribute parallel for simd map(tofrom : a) map(to : by) depend(inout : a) nowait
  for (i = 0; i < N; i++) a[i] += by;
}

static __attribute__((noinline)) void multiply(int by) {
#pragma omp target map(tofrom : a) map(to : by) depend(inout : a) nowait
  for (int i = 0; i < N; i++) a[i] *= by;
}

static __attribute__((noinline)) void wait_and_watch_the_stack(void) {
  volatile int mine[512] = {0};
#pragma omp taskwait
  for (int i = 0; i < 512; i++) CHECK(mine[i] == 0);
}

int main(void) {
  add(1);
  wait_and_watch_the_stack();
  for (int by = 2; by <= 5; by++) multiply(by);
  wait_and_watch_the_stack();
  CHECK(a[0] == 120 && a[N - 1] == 120);
}
