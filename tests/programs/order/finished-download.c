// `firstprivate` is taken at the directive, also for a variable that a busy queue has downloaded before.
// flags: -O1
#include <openacc.h>
#include <stdio.h>

static void keep_busy(int queue) {
#pragma acc parallel num_gangs(1) async(queue)
  for (volatile int k = 0; k < 1000000; k++) {}
}

int count, out[4];

int main(void) {
#pragma acc enter data create(out)
#pragma acc parallel num_gangs(1) copyout(count) async(1)
  count = 0;
#pragma acc wait(1) async(2)
  for (int i = 0; i < 4; i++) keep_busy(1);
#pragma acc wait(2)
  for (; count < 4; count++) {
#pragma acc parallel num_gangs(1) firstprivate(count) present(out) async(1)
    out[count & 3] = count + 10;
  }
#pragma acc wait
#pragma acc exit data copyout(out)
  printf("%d %d %d %d\n", out[0], out[1], out[2], out[3]);
  return out[0] != 10 || out[1] != 11 || out[2] != 12 || out[3] != 13;
}
