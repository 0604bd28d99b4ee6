// Only a header with nothing else in it requires unified shared memory, and a region follows a host pointer.
// build: -O2 -g -fopenmp -foffload=disable
#include "parts/requires.h"
#include <stdlib.h>

int main(void) {
  int *number = calloc(1, sizeof *number), **link = &number;
#pragma omp target
  **link = 7;
  return *number != 7;
}
