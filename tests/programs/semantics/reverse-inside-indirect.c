// A reverse offload works in an `indirect` function, wherever that stands among the other regions.
// flags: -fno-openacc
// devices: twin ptx cuda
#pragma omp requires reverse_offload
#include "check.h"

typedef int Function(int);

/* The number of the region that has run is appended. */
#define ON_HOST(number) step = 10 * step + number

int first(int step) {
#pragma omp target device(ancestor : 1) map(tofrom : step)
  ON_HOST(1);
  return step;
}
#pragma omp declare target enter(first) indirect

__attribute__((noipa)) static int call(Function *function, int value) {
#pragma omp target firstprivate(function) map(tofrom : value)
  {
    int step = function(value);
#pragma omp target device(ancestor : 1) map(tofrom : step)
    ON_HOST(2);
    value = step;
  }
  return value;
}

int second(int step) {
#pragma omp target device(ancestor : 1) map(tofrom : step)
  ON_HOST(3);
#pragma omp target device(ancestor : 1) map(tofrom : step)
  ON_HOST(4);
  return step;
}
#pragma omp declare target enter(second) indirect

int main(void) {
  int last = 0;
  CHECK(call(first, 1) == 112 && call(second, 5) == 5342);
#pragma omp target map(tofrom : last)
  last = first(7);
  CHECK(last == 71);
}
