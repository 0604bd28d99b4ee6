// One of 8 threads creates 400 tasks inside a `critical` section, which the tasks enter too.
// build: -O2 -g -fopenmp -pthread -foffload=disable
#include <omp.h>
#include <stdio.h>
int main(void) {
  int done = 0;
#pragma omp parallel num_threads(8)
#pragma omp single
#pragma omp critical
  for (int i = 0; i < 400; i++) {
#pragma omp task shared(done)
    {
      extern void count(int *);
      count(&done);
    }
  }
  printf("%d\n", done);
  return done != 400;
}
void count(int *done) {
#pragma omp critical
  ++*done;
}
