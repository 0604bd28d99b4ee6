// Images that are there at the device's first use call each other's `indirect` functions. Each keeps its own variables,
// though all have the same names. A call to or from one that comes later stops, and says why.
// flags: -fno-openacc
// devices: ptx cuda
// library: parts/callee.c
// library: parts/other-callee.c
// run:
// quiet
// run: -- late_library_works_alone
// quiet
// run: -- calling_a_late_library
// stops: `indirect` function of another program or library
// run: -- called_by_a_late_library
// stops: `indirect` function of another program or library
#define START 1
#include "check.h"
#include "parts/callee.h"
#include <dlfcn.h>

typedef struct { void *handle; Function *function; int (*call)(Function *); } Library;

static Library open_library(const char *file) {
  void *handle = dlopen(file, RTLD_NOW);
  CHECK(handle);
  return (Library){handle, ((Function * (*)(void)) dlsym(handle, "function_of_library"))(), dlsym(handle, "call_in_library")};
}

static void all_call_all(void) {
  Library first = open_library("./callee.so"), second = open_library("./other-callee.so");
  CHECK(call(first.function) == -101 && call(second.function) == -201 && call(add) == -2);
  CHECK(first.call(add) == -3 && first.call(second.function) == -202 && second.call(first.function) == -102);
  CHECK(dlclose(first.handle) == 0);
  CHECK(call(second.function) == -203 && second.call(add) == -4);
}

static void late_library_works_alone(void) {
  for (int round = 0; round < 3; round++) {
    CHECK(call(add) == -2 - round);
    Library late = open_library("./callee.so");
    CHECK(late.call(late.function) == -101 && dlclose(late.handle) == 0);
  }
}

static void calling_a_late_library(void) {
  call(add);
  call(open_library("./callee.so").function);
}

static void called_by_a_late_library(void) {
  call(add);
  open_library("./callee.so").call(add);
}

int main(int argc, char **argv) {
  CASE(all_call_all);
  NAMED_CASE(late_library_works_alone);
  NAMED_CASE(calling_a_late_library);
  NAMED_CASE(called_by_a_late_library);
}
