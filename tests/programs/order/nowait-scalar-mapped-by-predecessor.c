// A local scalar that a deferred `enter data` maps is present by the time that a dependent region runs, so the region
// must use that copy. On the host it must use the variable itself.
// flags: -fno-openacc
#include "check.h"
#include <omp.h>
#include <unistd.h>

int main(void) {
  for (int device = 0; device <= omp_get_num_devices(); device++) {
    int value = 1, order;
#pragma omp task depend(out : order)
    usleep(20000);
#pragma omp target enter data map(to : value) device(device) nowait depend(inout : order)
#pragma omp target map(alloc : value) device(device) nowait depend(inout : order)
    value += 10;
#pragma omp target map(to : value) device(device) nowait depend(inout : order)
    value += 100;
#pragma omp target exit data map(from : value) device(device) nowait depend(inout : order)
#pragma omp taskwait
    CHECK(value == 111);
  }
}
