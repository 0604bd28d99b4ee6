// A program asks a region where it ran, and copies back only from a device.
// build: -O2 -g -fopenmp -foffload=nvptx-none -foffload-options=-lm
// stops: `omp_is_initial_device` at initial-device.c:
#include <omp.h>
#include <stdio.h>

int main(void) {
  int a[4] = {0}, ran_on_host = 0;
#pragma omp target enter data map(to: a)
#pragma omp target map(from: ran_on_host)
  {
    ran_on_host = omp_is_initial_device();
    a[3] = 7;
  }
  if (!ran_on_host) {
#pragma omp target update from(a)
  }
#pragma omp target exit data map(release: a)
  printf("%d, ran on the host: %d\n", a[3], ran_on_host);
  return a[3] != 7;
}
