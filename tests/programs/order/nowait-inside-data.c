// The end of `target data` waits for a `nowait` region on its data, which libgomp on an NVIDIA card has already run.
// flags: -O1
#include <stdio.h>

int main(void) {
  int a[100] = {0};
#pragma omp target data map(tofrom: a)
  {
#pragma omp target nowait
    for (int i = 0; i < 100; i++) a[i] = 7;
  }
  int last = a[99];
#pragma omp taskwait
  printf("%d\n", last);
  return last != 7;
}
