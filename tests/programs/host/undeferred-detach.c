// An undeferred task with `detach` holds up its creator until the event, unless no other thread could fulfil it.
// flags: -pthread
// run:
// quiet
#include "host.h"
#include <pthread.h>

static int received;
static pthread_t receiver;

static void *receive(void *event) {
  usleep(50000);
  received = 7;
  omp_fulfill_event((omp_event_handle_t)event);
  return NULL;
}

static void sees_what_the_event_stands_for(int may_defer) {
  omp_event_handle_t event;
  received = 0;
#pragma omp task if (may_defer) detach(event)
  pthread_create(&receiver, NULL, receive, (void *)event);
  CHECK(received == 7);
  pthread_join(receiver, NULL);
}

static void *fulfils_the_event_itself(void *unused) {
  omp_event_handle_t event;
  int has_run = 0;
#pragma omp task if (0) detach(event) shared(has_run)
  has_run = 1;
  CHECK(has_run);
  omp_fulfill_event(event);
#pragma omp taskwait
  return unused;
}

int main(void) {
  fulfils_the_event_itself(NULL);
  sees_what_the_event_stands_for(1);
#pragma omp parallel num_threads(2)
#pragma omp single
  {
    sees_what_the_event_stands_for(0);
#pragma omp task final(1)
    sees_what_the_event_stands_for(1);
#pragma omp taskwait
    fulfils_the_event_itself(NULL);
  }
#pragma omp parallel num_threads(4)
  fulfils_the_event_itself(NULL);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, fulfils_the_event_itself, NULL) == 0 && pthread_join(thread, NULL) == 0);
}
