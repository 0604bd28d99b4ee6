/* What programs rely on in the scheduling of tasks. */
// run: OMP_NUM_THREADS=2 OMP_MAX_TASK_PRIORITY=9
// run: OMP_NUM_THREADS=6 OMP_MAX_TASK_PRIORITY=9 OMP_WAIT_POLICY=passive
// run: OMP_NUM_THREADS=3 OMP_MAX_TASK_PRIORITY=9 OMP_WAIT_POLICY=active
#include "host.h"

static void sleeping_threads_wake_for_tasks(void) {
  long started = 0;
#pragma omp parallel
#pragma omp masked
  {
    usleep(50000);
    for (int i = 0, count = omp_get_num_threads(); i < count; i++) {
#pragma omp task
      add(&started, 1), await(&started, count);
    }
  }
  CHECK(started == omp_get_max_threads());
}

/* A task that waits while it holds a lock would deadlock if its thread took up a sibling. */
static void a_waiting_task_runs_only_its_descendants(void) {
  long count = 0;
#pragma omp parallel
#pragma omp single
  for (int i = 0; i < 200; i++) {
#pragma omp task
#pragma omp critical
    {
      for (int child = 0; child < 20; child++) {
#pragma omp task
        add(&count, 1);
      }
#pragma omp taskwait
    }
  }
  CHECK(count == 4000);
}

static void higher_priorities_go_first(void) {
  int previous = 9;
#pragma omp parallel num_threads(1)
  for (int i = 0; i < 50; i++) {
#pragma omp task priority(i * 7 % 10)
    CHECK(i * 7 % 10 <= previous), previous = i * 7 % 10;
  }
  CHECK(previous == 0);
}

static void members_of_an_inoutset_overlap_but_readers_wait_for_all(void) {
  long writers = 0, readers = 0;
#pragma omp parallel
#pragma omp single
  for (int round = 1; round <= 20; round++) {
    for (int i = 0; i < 2; i++) {
#pragma omp task depend(inoutset : writers)
      CHECK(add(&readers, 0) == round - 1), add(&writers, 1), await(&writers, 2 * round);
    }
#pragma omp task depend(in : writers)
    CHECK(writers == 2 * round), add(&readers, 1);
  }
  CHECK(readers == 20);
}

/* The first of the set cannot start until the others have run. Each changes two totals, in any order of naming. */
static void members_of_a_mutexinoutset_take_turns_in_any_order(void) {
  long totals[3] = {0}, finished = 0;
#pragma omp parallel
#pragma omp single
  {
#pragma omp task depend(out : finished)
    await(&finished, 200);
#pragma omp task depend(in : finished) depend(mutexinoutset : totals[0])
    totals[0]++;
    for (int i = 0; i < 200; i++) {
      long *one = &totals[i % 3], *other = &totals[(i + 1 + i % 2) % 3];
#pragma omp task depend(mutexinoutset : *one, *other)
      {
        long before = *one, other_before = *other;
        sched_yield();
        *one = before + 1, *other = other_before + 1;
        add(&finished, 1);
      }
    }
#pragma omp task depend(in : totals[0], totals[1], totals[2])
    CHECK(totals[0] + totals[1] + totals[2] == 401);
  }
}

static void chain(long *count, long left) {
  add(count, 1);
  if (left > 1) {
#pragma omp task
    chain(count, left - 1);
  }
}

/* Each of these would take hundreds of megabytes if finished tasks stayed in memory. */
static void long_runs_of_tasks_take_little_memory(void) {
  enum { MANY = 1000000 };
  long count = 0, ordered = 0, before = status_field("VmHWM:");
#pragma omp parallel
#pragma omp single
  {
#pragma omp taskgroup
    chain(&count, MANY);
    CHECK(count == MANY);
    for (long i = 0; i < MANY; i++) {
#pragma omp task depend(inout : ordered)
      CHECK(ordered++ == i);
      /* Unfinished tasks pile up while the thread that has the first of them is off its core. */
      if (i % 10000 == 0) {
#pragma omp taskwait depend(in : ordered)
      }
    }
  }
  CHECK(ordered == MANY && status_field("VmHWM:") - before < 100 * 1024);
}

int main(void) {
  sleeping_threads_wake_for_tasks();
  a_waiting_task_runs_only_its_descendants();
  higher_priorities_go_first();
  members_of_an_inoutset_overlap_but_readers_wait_for_all();
  members_of_a_mutexinoutset_take_turns_in_any_order();
  long_runs_of_tasks_take_little_memory();
}
