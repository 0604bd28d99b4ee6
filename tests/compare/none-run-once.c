// expect: none
// Regions that print or use device addresses run once, and later ones are compared from their results.
// says: 3 regions ran on the device alone
#include <omp.h>
#include <stdio.h>
#define N 64

#pragma omp begin declare target
__attribute__((noinline)) static void tell(int value) { printf("told %d\n", value); }
#pragma omp end declare target

int main(void) {
  int a[N] = {0}, sum = 0, device = omp_get_default_device(), seven = 7, *p = a;
  int *scratch = omp_target_alloc(N * sizeof *scratch, device);
#pragma omp target data map(tofrom: a)
  {
#pragma omp target
    tell(++a[0]);
#pragma omp target is_device_ptr(scratch)
    for (int i = 0; i < N; i++) a[i] += scratch[i] = 1;
#pragma omp target data use_device_ptr(p)
    {
#pragma omp target is_device_ptr(p)
      p[1] += 2;
      omp_target_memcpy(p, &seven, sizeof seven, 2 * sizeof seven, 0, device, omp_get_initial_device());
    }
#pragma omp target teams distribute parallel for reduction(+: sum)
    for (int i = 0; i < N; i++) sum += a[i];
  }
  omp_target_free(scratch, device);
  return sum != N + 1 + 2 + 6;
}
