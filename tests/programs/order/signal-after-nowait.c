// A signal that the program's only thread blocks stays pending, and goes to none of the runtime's threads.
// flags: -O1
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
  int x = 0, number = 0;
#pragma omp target nowait map(tofrom: x)
  x++;
#pragma omp taskwait
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGUSR1);
  sigprocmask(SIG_BLOCK, &set, NULL);
  kill(getpid(), SIGUSR1);
  usleep(10000);
  sigwait(&set, &number);
  printf("%d\n", number);
  return number != SIGUSR1;
}
