// An OpenMP thread's frames may fill its stack, of 128 KB by default. One that is larger would lie in another thread's.
// devices: ptx
// run: -- 15000
// run: -- 17000
// stops: stack overflow: an OpenMP thread needs more than the 131072 bytes
// run: OMP_STACKSIZE=1M -- 17000
// stops: raise OMP_STACKSIZE_DEV
// run: OMP_STACKSIZE_DEV=1M -- 120000
// run: OMP_STACKSIZE_DEV=1M -- 140000
// stops: more than the 1048576 bytes
#include <omp.h>
#include <stdlib.h>

#pragma omp begin declare target
__attribute__((noipa)) static long sum_on_the_stack(int count) {
  volatile long values[count];
  long sum = 0;
  for (int i = 0; i < count; i++) values[i] = i;
  for (int i = 0; i < count; i++) sum += values[i];
  return sum;
}
#pragma omp end declare target

int main(int argc, char **argv) {
  int count = atoi(argv[1]);
  long sum = 0;
#pragma omp target parallel num_threads(4) map(tofrom : sum)
  if (omp_get_thread_num() == 2) sum = sum_on_the_stack(count);
  return sum != (long)count * (count - 1) / 2;
}
