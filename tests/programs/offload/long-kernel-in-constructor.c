// A constructor holds the loader's lock, so no thread that its kernel starts and waits for may need that.
// flags: -rdynamic -fno-openacc
// library: parts/calls-back-on-load.c
#include "check.h"
#include <dlfcn.h>
#include <unistd.h>

enum { COUNT = 20000000 };
static long sum;

void while_loading(void) {
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (long i = 0; i < COUNT; i++) sum += i % 4;
}

int main(void) {
  alarm(60);
  CHECK(dlopen("./calls-back-on-load.so", RTLD_NOW) && sum == COUNT / 4 * 6);
}
