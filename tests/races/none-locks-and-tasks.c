// expect: none
// Data passes between threads through locks, flags, ordered loops and tasks.
#include <omp.h>
#include <stdio.h>
#define N 64

#pragma omp begin declare target
int done;
static int fib(int n) {
  if (n < 2) return n;
  int a, b;
#pragma omp task shared(a)
  a = fib(n - 1);
#pragma omp task shared(b)
  b = fib(n - 2);
#pragma omp taskwait
  return a + b;
}
#pragma omp end declare target

int main(void) {
  int locked = 0, message = 0, flag = 0, heard = 0, order = 0, result = 0, x = 0, y = 0, last = 0;
  double product = 1, low = N, high = 0;
#pragma omp target map(tofrom: locked, message, flag, heard, order, result, x, y, product, last)
  {
    omp_lock_t lock;
    omp_init_lock(&lock);
#pragma omp parallel num_threads(4)
    {
      omp_set_lock(&lock);
      locked++;
      omp_unset_lock(&lock);
#pragma omp atomic
      product *= 2;
#pragma omp atomic write
      done = omp_get_thread_num();
      if (omp_get_thread_num() == omp_get_num_threads() - 1) {
        message = 7;
#pragma omp flush
#pragma omp atomic write
        flag = 1;
      }
      if (omp_get_thread_num() == 0) {
        for (int seen = 0; !seen;) {
#pragma omp atomic read
          seen = flag;
#pragma omp flush
        }
        heard = message;
      }
#pragma omp for ordered schedule(dynamic) lastprivate(last)
      for (int i = 0; i < N; i++) {
#pragma omp ordered
        order += order == i;
        last = i;
      }
#pragma omp single
      {
#pragma omp task depend(out: x)
        x = fib(7);
#pragma omp task depend(in: x)
        y = x + 1;
      }
#pragma omp masked
      result = y;
    }
    omp_destroy_lock(&lock);
  }
#pragma omp target teams distribute parallel for simd reduction(min: low) reduction(max: high)
  for (int i = 0; i < 40 * N; i++) {
    low = i < low ? i : low;
    high = i > high ? i : high;
  }
  printf("%d %d %d %d %g %g\n", locked, heard, order, result, low, high);
  return heard != 7 || order != N || result != 14 || last != N - 1 || product != 1 << locked;
}
