// The driver's cuMemFree waits for every kernel. The thread that unmaps may wait there, but not with the map locked:
// then no other thread could release the kernel below.
// devices: ptx cuda
#include "check.h"
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>

/* More than ferry keeps in its pool. */
enum { LARGE = 100 << 20 };
static int state;
static char *large;

static void *run_until_released(void *unused) {
#pragma omp target map(alloc : state)
  {
    __atomic_store_n(&state, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&state, __ATOMIC_SEQ_CST) != 2) {}
  }
  return unused;
}

static void *unmap(void *unused) {
#pragma omp target exit data map(release : large[:LARGE])
  return unused;
}

int main(void) {
  pthread_t kernel, unmapper;
  large = malloc(LARGE);
#pragma omp target enter data map(to : state) map(alloc : large[:LARGE])
  CHECK(pthread_create(&kernel, 0, run_until_released, 0) == 0);
  while (state != 1) {
#pragma omp target update from(state)
  }
  CHECK(pthread_create(&unmapper, 0, unmap, 0) == 0);
  while (omp_target_is_present(large, 0)) {}
  state = 2;
#pragma omp target update to(state)
  CHECK(pthread_join(kernel, 0) == 0 && pthread_join(unmapper, 0) == 0);
}
