// Under `unified_shared_memory` the host may use what `omp_target_alloc` gives, and a host pointer is a device pointer.
// flags: -O1
// devices: ptx
// run: -- 1
// run: -- 2
// run: -- 3
#include <omp.h>
#include <stdlib.h>
#pragma omp requires unified_shared_memory

int main(int argc, char **argv) {
  int host = omp_get_initial_device(), seven = 7, *p = calloc(1, sizeof *p);
#pragma omp target
  *p = 1;
  switch (argc > 1 ? atoi(argv[1]) : 1) {
  case 1:
    p = omp_target_alloc(sizeof *p, 0);
#pragma omp target is_device_ptr(p)
    *p = 7;
    return *p != 7;
  case 2:
    return omp_target_memcpy(p, &seven, sizeof seven, 0, 0, 0, host) || *p != 7;
  default:
    return !omp_target_memset(p, 0, sizeof *p, 0) || *p != 0;
  }
}
