// An undeferred task with `detach`, whose creator then reads what the event stands for.
// build: -O2 -g -fopenmp -pthread -foffload=disable
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static int received;

static void *receive(void *event) {
  usleep(50000);
  received = 7;
  omp_fulfill_event((omp_event_handle_t)event);
  return NULL;
}

int main(void) {
  int seen = 0;
  pthread_t thread;
#pragma omp parallel num_threads(2)
#pragma omp single
  {
    omp_event_handle_t event;
#pragma omp task if(0) detach(event) shared(thread)
    pthread_create(&thread, NULL, receive, (void *)event);
    seen = received;
  }
  pthread_join(thread, NULL);
  printf("%d\n", seen);
  return seen != 7;
}
