// A time loop's counter reaches a queued `kernels` construct as `copy`, and then a `parallel` as `firstprivate`.
// flags: -O1
#include <openacc.h>
#include <stdio.h>

static void keep_busy(int queue) {
#pragma acc parallel num_gangs(1) async(queue)
  for (volatile int k = 0; k < 1000000; k++) {}
}

int step;

int main(void) {
  int a[4] = {0}, b[4] = {0}, wrong = 0;
#pragma acc data copy(a, b)
  {
    keep_busy(1);
    for (step = 0; step < 4; step++) {
#pragma acc kernels async(1)
      a[step & 3] = step + 10;
#pragma acc parallel num_gangs(1) async(1)
      b[step & 3] = step + 10;
    }
#pragma acc wait
  }
  for (int i = 0; i < 4; i++) printf("%d/%d ", a[i], b[i]), wrong |= a[i] != i + 10 || b[i] != i + 10;
  return wrong;
}
