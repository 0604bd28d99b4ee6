// Data is present only once another thread's `enter data` has uploaded it.
// flags: -O1
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  enum { N = 1 << 24 };
  int *table = malloc(N * sizeof *table), device = omp_get_default_device(), last = 0;
  for (int i = 0; i < N; i++) table[i] = 7;
#pragma omp target
  {}
#pragma omp parallel num_threads(2)
  if (omp_get_thread_num() == 0) {
#pragma omp target enter data map(to: table[0:N])
  } else {
    while (!omp_target_is_present(table, device)) {}
    int *on_device = omp_get_mapped_ptr(table, device);
#pragma omp target is_device_ptr(on_device) map(from: last)
    last = on_device[N - 1];
  }
  printf("%d\n", last);
  return last != 7;
}
