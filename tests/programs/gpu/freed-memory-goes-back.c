// What the program has freed or unmapped is there for CUDA's libraries, and for other processes. None of it is touched.
// devices: ptx
#include "check.h"
#include <dlfcn.h>
#include <omp.h>
#include <sys/mman.h>

enum { MB = 1 << 20, MOST = 20000 };
static void *blocks[MOST];

static long free_bytes(void) {
  size_t free, total;
  int (*get)(size_t *, size_t *) = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuMemGetInfo_v2");
  CHECK(get(&free, &total) == 0);
  return free;
}

static void allocate_and_free(long len, int count) {
  for (int i = 0; i < count; i++) CHECK((blocks[i] = omp_target_alloc(len, 0)));
  for (int i = 0; i < count; i++) omp_target_free(blocks[i], 0);
}

int main(void) {
#pragma omp target
  ;
  long least = free_bytes() - 130L * MB, len = 10240L * MB;
  allocate_and_free(len, 1);
  CHECK(free_bytes() > least);
  allocate_and_free(30L * MB, 200);
  CHECK(free_bytes() > least);
  allocate_and_free(30000, MOST);
  CHECK(free_bytes() > least);
  char *array = mmap(0, len, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(array != MAP_FAILED);
#pragma omp target data map(alloc : array[:len])
  CHECK(free_bytes() < least);
  CHECK(free_bytes() > least);
}
