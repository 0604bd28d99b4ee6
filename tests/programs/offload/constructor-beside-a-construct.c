// A library's constructor offloads, with the loader's lock held, while another thread is inside a construct. If that
// thread called the loader under a lock of ferry's, the two would wait for each other.
// flags: -pthread -rdynamic -fno-openacc
// library: parts/calls-back-on-load.c
// run: -- unused
// run: -- counted
// run: -- open
// run: -- deferred
#include "check.h"
#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_int is_loading;
static int is_deferred, result_in_constructor;

static int offload(int value) {
  static _Thread_local int result;
  int *out = &result;
  if (is_deferred) {
#pragma omp target map(from : out[:1]) nowait
    *out = value + !omp_is_initial_device();
#pragma omp taskwait
  } else {
#pragma omp target map(from : out[:1])
    *out = value + !omp_is_initial_device();
  }
  return result;
}

void while_loading(void) {
  is_loading = 1;
  usleep(300000);
  result_in_constructor = offload(10);
}

static void *load(void *unused) { return dlopen("./calls-back-on-load.so", RTLD_NOW); }

int main(int argc, char **argv) {
  alarm(60);
  is_deferred = strcmp(argv[1], "deferred") == 0;
  if (strcmp(argv[1], "counted") == 0)
    CHECK(omp_get_num_devices() > 0);
  if (strcmp(argv[1], "open") == 0)
    CHECK(offload(1) == 2);
  pthread_t loader;
  void *library;
  CHECK(pthread_create(&loader, NULL, load, NULL) == 0);
  while (!is_loading)
    usleep(1000);
  CHECK(offload(20) == 21);
  CHECK(pthread_join(loader, &library) == 0 && library && result_in_constructor == 11);
}
