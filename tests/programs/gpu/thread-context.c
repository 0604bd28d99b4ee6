// Selecting a device, or allocating on it, makes its context current. That is how CUDA's libraries find the card.
// flags: -pthread
// devices: ptx plugin
// run: FERRY_DEVICES=2
#include "check.h"
#include <dlfcn.h>
#include <omp.h>
#include <openacc.h>
#include <pthread.h>

static int data[16];

static int card(void) {
  int number, (*get)(int *) = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuCtxGetDevice");
  return get(&number) == 0 ? number : -1;
}

static void *selects(void *unused) {
  for (int round = 1; round < 4; round++) {
    acc_set_device_num(round % 2, acc_device_nvidia);
    CHECK(card() == round % 2);
  }
  return unused;
}

static void *allocates(void *unused) {
  for (int round = 1; round < 4; round++) {
    void *block = omp_target_alloc(64, round % 2);
    CHECK(card() == round % 2);
    omp_target_free(block, round % 2);
  }
  return unused;
}

static void *maps(void *unused) {
  for (int round = 1; round < 4; round++) {
#pragma omp target data map(alloc : data) device(round % 2)
    CHECK(card() == round % 2);
  }
  return unused;
}

int main(void) {
  void *(*steps[])(void *) = {selects, allocates, maps};
  /* The second time, all memory comes from the pool. */
  for (int i = 0; i < 6; i++) {
    pthread_t id;
    CHECK(pthread_create(&id, 0, steps[i % 3], 0) == 0 && pthread_join(id, 0) == 0);
  }
}
