// `firstprivate` is taken at the directive, however many downloads its queue has had.
// flags: -O1
#include <openacc.h>
#include <stdio.h>

static void keep_busy(int queue) {
#pragma acc parallel num_gangs(1) async(queue)
  for (volatile int k = 0; k < 1000000; k++) {}
}

static double field[100][8];

__attribute__((noinline)) static void record(int *out, int step) {
#pragma acc parallel num_gangs(1) firstprivate(step) present(out[0:8]) async(1)
  out[step & 7] = step;
}

int main(void) {
  double halo[8] = {0};
  int out[8] = {0}, wrong = 0;
#pragma acc enter data copyin(field, halo, out)
  keep_busy(1);
#pragma acc update self(halo) async(1)
  for (int row = 0; row < 70; row++) {
#pragma acc update self(field[row:1]) async(1)
  }
  for (int step = 0; step < 8; step++) record(out, step);
#pragma acc wait
#pragma acc exit data copyout(out)
  for (int step = 0; step < 8; step++) printf("%d ", out[step]), wrong |= out[step] != step;
  return wrong;
}
