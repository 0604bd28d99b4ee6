/* `teams distribute` over heavy iterations, beside `parallel for`. With DEVICE, both are in target regions. */
#include "bench.h"
#include <math.h>
#include <omp.h>

enum { N = 512, TERMS = 2000 };
static double values[N];

#pragma omp declare target
static double heavy(int i) {
  double sum = 0;
  for (int term = 1; term <= TERMS; term++) sum = sqrt(sum + i + term);
  return sum;
}
#pragma omp end declare target

#define PRAGMA(text) _Pragma(#text)

#define LOOP(name, directive) \
  static double name(long rounds) { \
    memset(values, 0, sizeof values); \
    int64_t start = now(); \
    for (long r = 0; r < rounds; r++) { \
      PRAGMA(omp directive) \
      for (int i = 0; i < N; i++) values[i] = heavy(i); \
    } \
    double ns = ns_each(start, rounds * N); \
    for (int i = 0; i < N; i += 73) CHECK(values[i] == heavy(i)); \
    return ns; \
  }

#define REDUCTION(name, directive) \
  static double name(long rounds) { \
    static double expected; \
    for (int i = expected ? N : 0; i < N; i++) expected += heavy(i); \
    double sum = 0; \
    int64_t start = now(); \
    for (long r = 0; r < rounds; r++) { \
      PRAGMA(omp directive reduction(+ : sum)) \
      for (int i = 0; i < N; i++) sum += heavy(i); \
    } \
    double ns = ns_each(start, rounds * N); \
    CHECK(fabs(sum / rounds / expected - 1) < 1e-9); \
    return ns; \
  }

LOOP(target_distribute, target teams distribute)
REDUCTION(target_reduction, target teams distribute)
#ifdef DEVICE
LOOP(ref_for, target parallel for)
REDUCTION(ref_reduction, target parallel for)
#else
LOOP(ref_for, parallel for)
REDUCTION(ref_reduction, parallel for)
LOOP(host_distribute, teams distribute)
REDUCTION(host_reduction, teams distribute)
#endif

int main(int argc, char **argv) {
  bench_begin(argc, argv);
#ifdef DEVICE
  require_device(omp_get_num_devices() > 0);
#else
  ROW(host_distribute);
  ROW(host_reduction);
#endif
  ROW(target_distribute);
  ROW(target_reduction);
  ROW(ref_for);
  ROW(ref_reduction);
  return bench_end();
}
