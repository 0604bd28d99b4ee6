/* In a long run of short regions, one thread comes to run all members and all teams. */
// devices: twin
// run: OMP_NUM_THREADS_ALL=2
// run: OMP_NUM_THREADS_ALL=6
#include "check.h"

enum { N = 16, RUN = 3000, ROUNDS = 4 };

int main(void) {
  long counts[N] = {0};
#pragma omp target data map(counts)
  for (int round = 0; round < ROUNDS; round++) {
    for (int step = 0; step < RUN; step++)
#pragma omp target teams distribute
      for (int i = 0; i < N; i++) counts[i] += i;
    for (int step = 0; step < RUN; step++)
#pragma omp target teams distribute parallel for
      for (int i = 0; i < N; i++) counts[i] += i;
  }
  for (int i = 0; i < N; i++) CHECK(counts[i] == 2L * ROUNDS * RUN * i);
}
