// 1100 queues each wait for the one before, so one kernel runs at a time.
// build: -O1 -g -fopenacc -foffload=nvptx-none -foffload-options=-lm
#include <openacc.h>
#include <stdio.h>

static void keep_busy(int queue) {
#pragma acc parallel num_gangs(1) async(queue)
  for (volatile int k = 0; k < 1000000; k++) {}
}

int main(void) {
  enum { N = 1100 };
  int a[1] = {0};
#pragma acc data copy(a)
  {
    for (int i = 0; i < 20; i++) keep_busy(0);
    for (int q = 1; q <= N; q++) {
#pragma acc parallel num_gangs(1) present(a) wait(q - 1) async(q)
      a[0]++;
    }
#pragma acc wait(N)
  }
  printf("%d\n", a[0]);
  return a[0] != N;
}
