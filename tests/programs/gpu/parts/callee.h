/* The same names for each image that includes this. */
#include <omp.h>
#pragma omp requires reverse_offload

typedef int Function(void);
int calls = START;
#pragma omp declare target enter(calls)

/* Needs the caller's stack and team. */
int add(void) {
  volatile int on_stack[4] = {omp_get_num_threads() / 2};
  return calls += on_stack[0];
}
#pragma omp declare target enter(add) indirect

/* Calls `chosen` in a team of two on the device, and has the host negate the result. */
__attribute__((noipa)) int call(Function *chosen) {
  int result;
#pragma omp target firstprivate(chosen) map(from : result)
  {
    int value;
#pragma omp parallel num_threads(2)
#pragma omp single
    value = chosen();
#pragma omp target device(ancestor : 1) map(tofrom : value)
    value = -value;
    result = value;
  }
  return result;
}

Function *function_of_library(void) { return add; }
int call_in_library(Function *chosen) { return call(chosen); }
