// A device's lock needs `membarrier` to pass from one thread to another. Without it, it must not go on unguarded.
// flags: -pthread
// devices: twin
// run: -- from-the-start
// run: -- later
// stops: membarrier was allowed at first use
#include "check.h"
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <omp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static int data;

static void forbid(void) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  struct sock_fprog program = {4, filter};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static void *ask(void *unused) {
  CHECK(omp_target_is_present(&data, 0));
  return NULL;
}

int main(int argc, char **argv) {
  if (strcmp(argv[1], "from-the-start") == 0)
    forbid();
#pragma omp target enter data map(to : data)
  forbid();
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, ask, NULL) == 0 && pthread_join(thread, NULL) == 0);
}
