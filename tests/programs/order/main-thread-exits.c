// A process ends when its only thread calls `pthread_exit`, also after it has used a queue.
// flags: -pthread
// run:
// prints: x = 1
#include <pthread.h>
#include <stdio.h>

int main(void) {
  int x = 0;
#pragma acc parallel num_gangs(1) copy(x) async(1)
  x++;
#pragma acc wait
  printf("x = %d\n", x);
  pthread_exit(NULL);
}
