// The device's copy of a `declare target` object starts as its constructor left it, whatever the host has done to
// its own.
// build: -O2 -g -fopenmp -foffload=nvptx-none -foffload-options=-lm
#include <cstdio>
#include <omp.h>

#pragma omp declare target
struct Counter {
  int next;
  __attribute__((noipa)) Counter() : next(1) {}
} ids;
#pragma omp end declare target

int main() {
  for (int i = 0; i < 99; i++) ids.next++;
  int first = -1;
#pragma omp target map(from: first)
  first = ids.next++;
  std::printf("%d\n", first);
  return first != (omp_get_num_devices() > 0 ? 1 : 100);
}
