// Prints where its region runs, and leaves data on that device.
#include <omp.h>
#include <openacc.h>
#include <stdio.h>

int main(void) {
  int device = -1;
#pragma omp target map(from : device)
  device = omp_get_device_num();
  static int kept;
#pragma omp target enter data map(to : kept)
  const char *name = acc_get_property_string(0, acc_device_not_host, acc_property_name);
  puts(device == omp_get_initial_device() ? "host" : name + sizeof "ferry");
  return 0;
}
