// A device survives every signal that the program handles, though the whole process group gets it.
#include "check.h"
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static void note(int number) { (void)number; }

int main(void) {
  int x = 0, sent = 0, status;
  // The leader of a group cannot start a session.
  if (fork()) return wait(&status) < 0 || status != 0;
  CHECK(setsid() > 0);
#pragma omp target
  {}
  for (int number = 1; number <= SIGRTMAX; number++) {
    if (signal(number, note) == SIG_ERR) continue;
    CHECK(kill(0, number) == 0), sent++;
    usleep(1000);
#pragma omp target map(tofrom : x)
    x++;
  }
  CHECK(x == sent && sent > 50);
}
