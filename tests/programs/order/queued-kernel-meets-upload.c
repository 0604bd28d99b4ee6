// A queued kernel waits for data that another thread's `enter data` is uploading.
// flags: -O1 -pthread
#include <openacc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 1 << 24 };
static int *table;

static void *upload(void *unused) {
#pragma acc enter data copyin(table[0:N])
  return unused;
}

static int last_of(int *values, int n) {
  int last;
#pragma acc parallel num_gangs(1) copyin(values[0:n]) copyout(last) async(1)
  last = values[n - 1];
#pragma acc wait(1)
  return last;
}

int main(void) {
  int one = 1;
  last_of(&one, 1);
  table = malloc(N * sizeof *table);
  for (int i = 0; i < N; i++) table[i] = 7;
  pthread_t thread;
  pthread_create(&thread, NULL, upload, NULL);
  while (!acc_is_present(table, N * sizeof *table)) {}
  int last = last_of(table, N);
  pthread_join(thread, NULL);
  printf("%d\n", last);
  return last != 7;
}
