// In a program that is not position independent, a region follows a host pointer to a global.
// build: -O2 -g -fopenmp -no-pie -foffload=disable
// stops: `values`, which is not `declare target`
// stops: used an address that it does not have
#include <stdio.h>
int values[4];
struct view { int *data; } view;
int main(void) {
  int seen = 0;
  values[3] = 7; view.data = values;
#pragma omp target map(to: view) map(from: seen)
  seen = view.data[3];
  printf("%d\n", seen);
  return seen != 7;
}
