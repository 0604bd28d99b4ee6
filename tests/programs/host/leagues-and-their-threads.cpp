// Teams that run on workers must find there what they would on the first thread.
// flags: -frounding-math
// run: OMP_NUM_THREADS=4
// run: OMP_NUM_THREADS=4 OMP_STACKSIZE=256K
// run: OMP_NUM_THREADS=4 -- without-a-limit
#include "check.h"
#include <cfenv>
#include <sys/resource.h>
#include <unistd.h>

enum { N = 64, DEPTH = 15000 };

static __attribute__((noinline)) long descend(int depth) {
  volatile char frame[200] = {1};
  return depth == 0 ? 0 : descend(depth - 1) + frame[0];
}

static __attribute__((noinline)) void fail(int code) { throw code; }

int main(int argc, char **argv) {
  if (argc > 1) {
    rlimit limit;
    getrlimit(RLIMIT_STACK, &limit);
    limit.rlim_cur = limit.rlim_max;
    CHECK(setrlimit(RLIMIT_STACK, &limit) == 0 && execl(argv[0], argv[0], nullptr) == 0);
  }
  double results[N];
#pragma omp target teams distribute map(from : results)
  for (int i = 0; i < N; i++) results[i] = descend(DEPTH);
  for (double result : results) CHECK(result == DEPTH);

  std::fesetround(FE_UPWARD);
  const double three = 2 + argc, third = 1 / three;
#pragma omp target teams distribute map(from : results)
  for (int i = 0; i < N; i++) results[i] = 1 / three;
  for (double result : results) CHECK(result == third);

  // The counter is private to the target region, and only a handler changes it.
  int next = 0, drawn[N] = {};
#pragma omp target teams distribute map(drawn)
  for (int i = 0; i < N; i++) try {
      fail(i);
    } catch (int) {
      drawn[__atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)]++;
    }
  for (int count : drawn) CHECK(count == 1);
}
