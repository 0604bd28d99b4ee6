// A function that a region calls reads a global which is not `declare target`.
// build: -O2 -g -fopenmp -foffload=disable
// stops: `gravity`, which is not `declare target`
// unlinked: gravity
#include <stdio.h>

double gravity = 1;

__attribute__((noipa)) static double weight(double mass) { return gravity * mass; }

int main(void) {
  double result = 0;
  gravity = 9.81;
#pragma omp target map(from: result)
  result = weight(100);
  printf("%g\n", result);
  return result < 980;
}
