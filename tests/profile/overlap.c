/* A kernel that ends only when a later directive releases it, with uploads and a release queued behind it. */
#include <openacc.h>

static int flag = 1, sent[64], sum;

int main(void) {
  /* Loading a kernel waits for those that are running, so the first round only loads both. */
#pragma acc data copyin(flag) copy(sum)
  for (int round = 0; round < 2; round++) {
#pragma acc parallel num_gangs(1) async(1) present(flag)
    while (!*(volatile int *)&flag) {}
    for (int step = 0; step < 2; step++) {
#pragma acc parallel num_gangs(1) async(1) copyin(sent) present(sum)
      sum += 1 + sent[0];
    }
    flag = 1;
#pragma acc update device(flag) async(2)
#pragma acc wait
    flag = 0;
#pragma acc update device(flag)
  }
  return sum != 4;
}
