// One thread registers and withdraws images, as `dlopen` and `dlclose` do, while another forks. The child must not
// inherit the list of images locked.
// flags: -pthread
// devices: twin
#include "check.h"
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

void GOMP_offload_register_ver(unsigned version, const void *table, int machine, const void *image);
void GOMP_offload_unregister_ver(unsigned version, const void *table, int machine, const void *image);

enum { VERSION = 3 << 16, UNKNOWN_MACHINE = 99, IMAGES = 200 };
static long table[6], images[IMAGES + 1][2];
static atomic_int is_over;

static void come_and_go(int image) {
  GOMP_offload_register_ver(VERSION, table, UNKNOWN_MACHINE, images[image]);
  GOMP_offload_unregister_ver(VERSION, table, UNKNOWN_MACHINE, images[image]);
}

static void *churn(void *unused) {
  while (!is_over)
    come_and_go(0);
  return NULL;
}

int main(void) {
  /* A long list keeps the lock held for most of the time. */
  for (int image = 1; image < IMAGES; image++)
    GOMP_offload_register_ver(VERSION, table, UNKNOWN_MACHINE, images[image]);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, churn, NULL) == 0);
  for (int round = 0; round < 100; round++) {
    int status;
    if (fork() == 0) {
      alarm(20);
      come_and_go(IMAGES);
      _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
  }
  is_over = 1;
  CHECK(pthread_join(thread, NULL) == 0);
}
