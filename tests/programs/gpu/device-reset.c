// A program may end with cudaDeviceReset, and tidy up after that. Real work on the device then stops, and says why.
// devices: ptx cuda
// run: -- ends
// quiet
// run: -- ends and_uses_cuda_again
// quiet
// run: -- goes_on
// stops: the program has reset the GPU
// run: -- goes_on and_uses_cuda_again
// stops: the program has reset the GPU
#include "check.h"
#include <dlfcn.h>
#include <omp.h>
#include <openacc.h>

static int data[100];

static void step(void) {
#pragma omp target map(always, tofrom : data)
  data[0]++;
}

int main(int argc, char **argv) {
#pragma omp target enter data map(to : data)
  void *block = omp_target_alloc(100 << 20, 0), *context, *driver = dlopen("libcuda.so.1", RTLD_LAZY);
  omp_alloctrait_t trait = {omp_atk_pinned, omp_atv_true};
  int *pinned = omp_alloc(sizeof(int), omp_init_allocator(omp_default_mem_space, 1, &trait));
  step();
  acc_update_device_async(data, sizeof data, 1);
  acc_wait_all();

  CHECK(((int (*)(int))dlsym(driver, "cuDevicePrimaryCtxReset_v2"))(0) == 0);
  if (argc > 2) CHECK(((int (*)(void **, int))dlsym(driver, "cuDevicePrimaryCtxRetain"))(&context, 0) == 0);
  if (strcmp(argv[1], "goes_on") == 0) step();

  CHECK((*pinned = data[0]) == 1);
  omp_free(pinned, omp_null_allocator);
  omp_target_free(block, 0);
#pragma omp target exit data map(delete : data)
}
