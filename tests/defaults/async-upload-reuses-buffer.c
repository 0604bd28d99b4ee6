// The host refills a small buffer as soon as `update device async` has returned.
// build: -O1 -g -fopenacc -foffload=nvptx-none -foffload-options=-lm
#include <openacc.h>
#include <stdio.h>

static void keep_busy(int queue) {
#pragma acc parallel num_gangs(1) async(queue)
  for (volatile int k = 0; k < 1000000; k++) {}
}

int main(void) {
  double params[4], out[4] = {0};
#pragma acc data create(params) copy(out)
  {
    keep_busy(1);
    for (int step = 0; step < 4; step++) {
      params[0] = step + 10;
#pragma acc update device(params) async(1)
#pragma acc parallel num_gangs(1) async(1)
      out[step] = params[0];
    }
#pragma acc wait
  }
  printf("%g %g %g %g\n", out[0], out[1], out[2], out[3]);
  return out[0] != 10 || out[1] != 11 || out[2] != 12 || out[3] != 13;
}
