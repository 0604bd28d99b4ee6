// Four threads, each with its own queue, name one scalar as `firstprivate`, and so share its entry.
// flags: -O1 -pthread
#include <openacc.h>
#include <pthread.h>
#include <stdio.h>

enum { ROUNDS = 2000 };
double scale = 3;

static void *work(void *arg) {
  long queue = (long)arg, wrong = 0;
  for (int round = 0; round < ROUNDS; round++) {
    double out[4];
#pragma acc parallel loop firstprivate(scale) copyout(out) async(queue)
    for (int i = 0; i < 4; i++) out[i] = scale * round;
#pragma acc wait(queue)
    wrong += out[3] != 3.0 * round;
  }
  return (void *)wrong;
}

int main(void) {
  pthread_t threads[4];
  long wrong = 0;
  acc_init(acc_device_default);
  for (long t = 0; t < 4; t++) pthread_create(&threads[t], NULL, work, (void *)(t + 1));
  for (int t = 0; t < 4; t++) {
    void *count;
    pthread_join(threads[t], &count);
    wrong += (long)count;
  }
  printf("%ld wrong\n", wrong);
  return wrong != 0;
}
