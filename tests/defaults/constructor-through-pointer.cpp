// The constructor of a `declare target` object fills a table through a function pointer.
// build: -O2 -g -fopenmp -foffload=nvptx-none -foffload-options=-lm
#include <cstdio>

#pragma omp declare target
int squares[8];
int fill() {
  for (int i = 0; i < 8; i++) squares[i] = i * i;
  return 8;
}
struct Setup { __attribute__((noipa)) Setup(int (*step)()) { step(); } };
int (*steps[])() = {fill};
Setup setup(steps[0]);
#pragma omp end declare target

int main() {
  int last = -1;
#pragma omp target map(from: last)
  last = squares[7];
  std::printf("%d\n", last);
  return last != 49;
}
