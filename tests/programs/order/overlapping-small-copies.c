// Three kernels on one queue `copy` a small array, then half of it, then all of it again.
// flags: -O1
#include <openacc.h>
#include <stdio.h>

static void keep_busy(int queue) {
#pragma acc parallel num_gangs(1) async(queue)
  for (volatile int k = 0; k < 1000000; k++) {}
}

int main(void) {
  double range[2] = {0, 1}, before, after;
  keep_busy(1);
#pragma acc parallel num_gangs(1) copy(range) copyout(before) async(1)
  before = range[1] - range[0];
#pragma acc parallel num_gangs(1) copy(range[1:1]) async(1)
  range[1] = 5;
#pragma acc parallel num_gangs(1) copy(range) copyout(after) async(1)
  after = range[1] - range[0];
#pragma acc wait
  printf("%g %g\n", before, after);
  return before != 1 || after != 5;
}
