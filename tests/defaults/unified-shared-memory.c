// With `requires unified_shared_memory`, a region reads a `link` variable that the host has set.
// build: -O2 -g -fopenmp -foffload=disable
#include <stdio.h>
#pragma omp requires unified_shared_memory

int limit = 1;
#pragma omp declare target link(limit)

__attribute__((noipa)) static int get_limit(void) { return limit; }

int main(void) {
  int seen = 0;
  limit = 7;
#pragma omp target map(from: seen)
  seen = get_limit();
  printf("%d\n", seen);
  return seen != 7;
}
