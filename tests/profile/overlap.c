/* A kernel that ends only when a later directive releases it, with uploads and a release queued behind it. */
#include <openacc.h>

static int flag, sent[64], sum;

int main(void) {
#pragma acc data copyin(flag) copy(sum)
  {
#pragma acc serial async(1) present(flag)
    while (!*(volatile int *)&flag) {}
    for (int round = 0; round < 2; round++) {
#pragma acc serial async(1) copyin(sent) present(sum)
      sum += 1 + sent[round];
    }
    flag = 1;
#pragma acc update device(flag) async(2)
#pragma acc wait
  }
  return sum != 2;
}
