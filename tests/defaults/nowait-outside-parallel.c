// A `target nowait` region inside `target data`, with no `taskwait` before the end of the data region.
// build: -O2 -g -fopenmp -foffload=nvptx-none -foffload-options=-lm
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
