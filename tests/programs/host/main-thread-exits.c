// A thread's workers end with it, so a process whose main thread calls `pthread_exit` ends with its last thread.
// flags: -pthread
// run: OMP_MAX_ACTIVE_LEVELS=2
// prints: 12 threads have run
#include "host.h"
#include <pthread.h>

static long count;

static void nested_regions(void) {
#pragma omp parallel num_threads(3)
#pragma omp parallel num_threads(2)
#pragma omp task
  add(&count, 1);
}

static void *outlive(void *first) {
  CHECK(pthread_join((pthread_t)first, NULL) == 0);
  nested_regions();
  printf("%ld threads have run\n", count);
  return NULL;
}

int main(void) {
  pthread_t thread;
  nested_regions();
  CHECK(pthread_create(&thread, NULL, outlive, (void *)pthread_self()) == 0);
  pthread_exit(NULL);
}
