// However one of the two processes ends, the other follows.
// devices: twin
// run:
// run: -- killed
// stops: device 0 (twin) was killed by signal 9
// run: -- loses_its_keeper
// stops: device 0 (twin) was killed by signal 9
// run: -- aborts
// stops: device 0 (twin) called abort
// run: -- exits
// stops: device 0 (twin) exited with status 5
// run: -- closes_every_descriptor
// stops: the program has closed descriptor
// run: -- overflows_its_stack
// stops: overflowed a stack
#include "check.h"
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t twin(void) {
  pid_t pid;
#pragma omp target map(from : pid)
  pid = getpid();
  return pid;
}

static void killed(void) { kill(twin(), SIGKILL), twin(); }

static void loses_its_keeper(void) {
#pragma omp target
  for (kill(getppid(), SIGKILL);;) pause();
}

static void aborts(void) {
#pragma omp target
  abort();
}

static void exits(void) {
#pragma omp target
  exit(5);
}

static void closes_every_descriptor(void) {
  twin();
  for (int fd = 3; fd < 1024; fd++) close(fd);
  for (;;) twin();
}

static int descend(volatile char *above) {
  volatile char frame[1024] = {*above};
  return *above ? 0 : descend(frame) + frame[1];
}

static void overflows_its_stack(void) {
#pragma omp target
  descend(&(char){0});
}

/* This process adopts what a child leaves behind, and so sees it end. */
static void a_twin_ends_with_its_host_even_in_a_region(void) {
  int channel[2];
  pid_t orphan;
  CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 && pipe(channel) == 0);
  pid_t host = fork();
  if (host == 0) {
    orphan = twin();
    CHECK(write(channel[1], &orphan, sizeof orphan) == sizeof orphan);
#pragma omp target
    for (;;) pause();
  }
  CHECK(read(channel[0], &orphan, sizeof orphan) == sizeof orphan);
  usleep(20000);
  CHECK(kill(host, SIGKILL) == 0 && waitpid(host, NULL, 0) == host && wait(NULL) > 0 && kill(orphan, 0) < 0);
}

static void a_forked_child_has_a_twin_of_its_own(void) {
  int x = 1, status;
  pid_t first = twin(), child = fork();
#pragma omp target map(tofrom : x)
  x += child == 0 ? 10 : 100;
  if (child == 0) exit(x == 11 && twin() != first ? 0 : 1);
  CHECK(waitpid(child, &status, 0) == child && status == 0 && x == 101 && twin() == first);
}

static void the_twin_keeps_none_of_the_programs_files(void) {
  int channel[2];
  CHECK(pipe(channel) == 0);
  twin();
  close(channel[1]);
  CHECK(read(channel[0], &(char){0}, 1) == 0);
}

static void waiting_for_all_children_leaves_the_twin_out(void) {
  pid_t first = twin(), child = fork();
  if (child == 0) _exit(0);
  CHECK(wait(NULL) == child && wait(NULL) < 0 && twin() == first);
}

static void an_interrupt_is_for_the_host_to_handle(void) {
  pid_t pid = twin();
  CHECK(kill(pid, SIGINT) == 0 && twin() == pid);
}

int main(int argc, char **argv) {
  CASE(the_twin_keeps_none_of_the_programs_files);
  CASE(an_interrupt_is_for_the_host_to_handle);
  CASE(waiting_for_all_children_leaves_the_twin_out);
  CASE(a_forked_child_has_a_twin_of_its_own);
  CASE(a_twin_ends_with_its_host_even_in_a_region);
  NAMED_CASE(killed);
  NAMED_CASE(loses_its_keeper);
  NAMED_CASE(aborts);
  NAMED_CASE(exits);
  NAMED_CASE(closes_every_descriptor);
  NAMED_CASE(overflows_its_stack);
}
