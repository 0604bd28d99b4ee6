/* After many short regions one thread runs all members of a team. A region that needs them at once must still get them. */
// devices: twin
// run: OMP_NUM_THREADS_ALL=2
// run: OMP_NUM_THREADS_ALL=6
#include "check.h"
#include <omp.h>

enum { N = 16, RUN = 3000 };
static long counts[N], expected;

static void run_short_regions(int as_teams) {
  for (int step = 0; step < RUN; step++)
    if (as_teams) {
#pragma omp target teams distribute
      for (int i = 0; i < N; i++) counts[i] += i;
    } else {
#pragma omp target teams distribute parallel for
      for (int i = 0; i < N; i++) counts[i] += i;
    }
  expected += RUN;
}

int main(void) {
  int threads = omp_get_max_threads();
#pragma omp target data map(counts)
  for (int kind = 0; kind < 8; kind++) {
    run_short_regions(kind % 2);
    int arrived = 0, met = 0;
#pragma omp target parallel num_threads(threads + (kind == 7)) map(arrived) reduction(+ : met)
    {
      /* In some rounds the first thread takes no part, and is soon done. */
      int first = kind / 2 % 2, parties = omp_get_num_threads() - first;
      if (omp_get_thread_num() >= first) __atomic_fetch_add(&arrived, 1, __ATOMIC_SEQ_CST);
      if (kind < 2) {
#pragma omp barrier
      }
      if (omp_get_thread_num() >= first) {
        for (double start = omp_get_wtime(); __atomic_load_n(&arrived, __ATOMIC_SEQ_CST) < parties;)
          if (omp_get_wtime() - start > 20) abort();
        met++;
      }
    }
    CHECK(met == threads + (kind == 7) - kind / 2 % 2);
  }
  for (int i = 0; i < N; i++) CHECK(counts[i] == expected * i);
}
