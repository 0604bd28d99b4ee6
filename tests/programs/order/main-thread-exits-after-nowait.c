// A process ends when its only thread calls `pthread_exit`, also after it has used a `nowait` region.
// flags: -pthread
// run:
// prints: x = 1
#include <pthread.h>
#include <stdio.h>

int main(void) {
  int x = 0;
#pragma omp target nowait map(tofrom: x)
  x++;
#pragma omp taskwait
  printf("x = %d\n", x);
  pthread_exit(NULL);
}
