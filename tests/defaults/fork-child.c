// A child of `fork` reads a `declare target` variable that its parent has updated on the device.
// build: -O2 -g -fopenmp -foffload=disable
// stops: its parent had data on a device
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int level = 1;
#pragma omp declare target enter(level)

int main(void) {
  int seen = 0, status;
  level = 5;
#pragma omp target update to(level)
  if (fork()) return wait(&status) < 0 || status != 0;
#pragma omp target map(from: seen)
  seen = level;
  printf("%d\n", seen);
  return seen != 5;
}
