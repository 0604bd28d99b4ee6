// GCC passes a `kernels` loop's counter as `copy`. It comes back before its function returns, and not into another's frame.
// flags: -O1
#include <openacc.h>
#include <stdio.h>

static void keep_busy(int queue) {
#pragma acc parallel num_gangs(1) async(queue)
  for (volatile int k = 0; k < 1000000; k++) {}
}

__attribute__((noinline)) static void fill(int *a, int n) {
  int i;
#pragma acc kernels present(a[0:n]) async(1)
  for (i = 0; i < n; i++) a[i] = i;
}

/* Counts the words of its own local array that change while it waits. */
__attribute__((noinline)) static int wait_and_count(void) {
  volatile int mine[64] = {0};
  int changed = 0;
  acc_wait(1);
  for (int i = 0; i < 64; i++) changed += mine[i] != 0;
  return changed;
}

int main(void) {
  int a[100];
#pragma acc enter data create(a)
  keep_busy(1);
  fill(a, 100);
  int changed = wait_and_count();
  printf("%d\n", changed);
  return changed != 0;
}
