// The child of a `fork` cannot have its parent's device data, so it stops rather than start from other values.
// devices: twin
// run:
// run: -- reads_a_device_variable
// stops: in the child of a `fork`: its parent had data on a device
#include "check.h"
#include <sys/wait.h>
#include <unistd.h>

int level = 1;
#pragma omp declare target(level)

static int status_of(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
  return WEXITSTATUS(status);
}

static int level_on_device(void) {
  int seen;
#pragma omp target map(from : seen)
  seen = level;
  return seen;
}

static void forks_before_any_use(void) {
  pid_t child = fork();
  if (child == 0) exit(level_on_device());
  CHECK(status_of(child) == 1);
}

static void the_child_keeps_to_the_host(void) {
  int x = 1;
  pid_t child;
#pragma omp target data map(tofrom : x)
  {
#pragma omp target map(tofrom : x)
    x++;
    child = fork();
  }
  if (child == 0) exit(7);
  CHECK(status_of(child) == 7 && x == 2);
}

static void reads_a_device_variable(void) {
  level = 5;
#pragma omp target update to(level)
  pid_t child = fork();
  exit(child == 0 ? level_on_device() != 5 : status_of(child));
}

int main(int argc, char **argv) {
  CASE(forks_before_any_use);
  CASE(the_child_keeps_to_the_host);
  NAMED_CASE(reads_a_device_variable);
}
