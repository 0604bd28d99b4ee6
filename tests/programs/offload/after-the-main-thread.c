// A thread can open and use a device after the main thread has ended, and the process ends with that thread.
// flags: -pthread
// prints: x is 1
#include "check.h"
#include <pthread.h>
#include <unistd.h>

static void *outlive(void *first) {
  int x = 0;
  CHECK(pthread_join((pthread_t)first, NULL) == 0);
  // The kernel takes the thread apart a little after the join.
  usleep(20000);
#pragma omp target map(tofrom : x)
  x++;
  printf("x is %d\n", x);
  return NULL;
}

int main(void) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, outlive, (void *)pthread_self()) == 0);
  pthread_exit(NULL);
}
