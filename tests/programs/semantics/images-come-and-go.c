// With -fopenacc, GCC 16 optimises the host's part of a reverse offload away.
// flags: -fno-openacc
// Case 37. The library's variable shows that each load starts afresh on the device.
// A GPU can call across only the images that it has loaded together: see gpu/calls-between-images.c.
// devices: twin
// library: parts/library.c
#pragma omp requires reverse_offload
#include "check.h"
#include <dlfcn.h>

int side = 0;
#pragma omp declare target enter(side)

int in_program(void) { return side; }
#pragma omp declare target enter(in_program) indirect

static int call_in_program(int (*volatile chosen)(void)) {
  int result, (*function)(void) = chosen;
#pragma omp target firstprivate(function) map(from : result)
  {
    side = 7;
    int value = function();
#pragma omp target device(ancestor : 1) map(tofrom : value)
    value = -value;
    result = value;
  }
  return result;
}

int main(void) {
  for (int round = 0; round < 4; round++) {
    /* In odd rounds the device is not used between closing the library and opening it again. */
    if (round % 2 == 0) CHECK(call_in_program(in_program) == -7);
    void *library = dlopen("./library.so", RTLD_NOW);
    CHECK(library);
    int (*in_library)(void) = dlsym(library, "in_library");
    int (*call_in_library)(int (*)(void)) = dlsym(library, "call_in_library");
    CHECK(call_in_library(in_library) == -101 && call_in_program(in_library) == -102);
    CHECK(call_in_library(in_program) == -7 && call_in_program(in_program) == -7);
    CHECK(*(int *)dlsym(library, "calls") == 100 && dlclose(library) == 0);
  }
}
