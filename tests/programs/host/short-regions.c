/* With more threads than cores, the leader comes to run all members of short regions. No program may notice. */
// flags: -frounding-math -lm -fcf-protection=none
// run: OMP_STACKSIZE=32M
#include "host.h"
#include <fenv.h>

enum { RUN = 3000, MOST = 8 };
static int threads;
static long counts[MOST], mine;
#pragma omp threadprivate(mine)

static void run_short_regions(void) {
  memset(counts, 0, sizeof counts);
  for (int step = 0; step < RUN; step++)
#pragma omp parallel for
    for (int i = 0; i < threads; i++) counts[i] += omp_get_thread_num();
  for (int i = 0; i < threads; i++) CHECK(counts[i] == (long)RUN * i);
}

/* Two members that ran on one thread have had the same frame. */
static void one_thread_does_run_several_members(void) {
  static void *frames[MOST];
  for (long step = 0; step == 0 || frames[1] != frames[2]; step++) {
    CHECK(step < 1000 * RUN);
#pragma omp parallel
    frames[omp_get_thread_num()] = __builtin_frame_address(0);
  }
}

static __attribute__((cold, noinline)) void count_in_own_copy(void) { mine++; }
void (*counter)(void) = count_in_own_copy;
static __attribute__((noinline, indirect_branch("thunk"))) void count_through_a_thunk(void) { counter(); }
int kind = 5;

static void threadprivate_data_stays_with_its_member(void) {
  run_short_regions();
  for (int step = 0; step < RUN; step++)
#pragma omp parallel
    switch (kind) {
    case 0: counts[0] += 3; break;
    case 1: counts[1] *= 7; break;
    case 2: counts[2] ^= 9; break;
    case 3: counts[3] -= kind; break;
    case 4: counts[4] <<= 2; break;
    case 5: count_in_own_copy(), counts[omp_get_thread_num()]++; break;
    case 6: counts[6] /= 3; break;
    }
  one_thread_does_run_several_members();
  for (int step = 0; step < RUN; step++)
#pragma omp parallel
    count_through_a_thunk();
#pragma omp parallel
  CHECK(mine == 2 * RUN);
}

static __attribute__((noinline)) int use_a_large_frame(int value) {
  volatile char frame[16 << 20];
  return frame[0] = value, frame[0];
}

static void workers_keep_their_large_stacks(void) {
  one_thread_does_run_several_members();
  for (int step = 0; step < RUN; step++)
#pragma omp parallel
    if (omp_get_thread_num() > 0) counts[omp_get_thread_num()] = use_a_large_frame(omp_get_thread_num());
  CHECK(counts[threads - 1] == threads - 1);
}

static void a_library_sees_each_members_own_thread(void) {
  run_short_regions();
  for (int step = 0; step < RUN; step++) {
#pragma omp parallel
    counts[omp_get_thread_num()] = gettid();
    CHECK(counts[0] != counts[1] && counts[1] != counts[2]);
  }
}

static void members_that_wait_for_each_other_get_their_threads(void) {
  for (int first = 0; first < 2; first++) {
    one_thread_does_run_several_members();
    long arrived = 0;
#pragma omp parallel
    if (omp_get_thread_num() >= first && omp_get_thread_num() < 3)
      for (add(&arrived, 1); __atomic_load_n(&arrived, __ATOMIC_ACQUIRE) < 3 - first;) {}
    CHECK(arrived == 3 - first);
  }
}

static void each_member_rounds_in_its_own_way(void) {
  static volatile double one = 1, three = 3;
  static double thirds[MOST];
#pragma omp parallel
  fesetround(omp_get_thread_num() == 1 ? FE_UPWARD : FE_DOWNWARD);
  for (int step = 0; step < RUN; step++) {
#pragma omp parallel
    thirds[omp_get_thread_num()] = one / three;
    CHECK(thirds[1] > thirds[0]);
  }
}

int main(void) {
  /* On one core each region costs changes of thread, whatever the machine. */
  cpu_set_t one_core;
  CPU_ZERO(&one_core);
  CPU_SET(sched_getcpu(), &one_core);
  CHECK(sched_setaffinity(0, sizeof one_core, &one_core) == 0);
  omp_set_num_threads(threads = 8);
  one_thread_does_run_several_members();
  threadprivate_data_stays_with_its_member();
  workers_keep_their_large_stacks();
  a_library_sees_each_members_own_thread();
  members_that_wait_for_each_other_get_their_threads();
  omp_set_num_threads(threads = 5);
  run_short_regions();
  each_member_rounds_in_its_own_way();
}
