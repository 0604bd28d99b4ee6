// `nowait` constructs with equal dependences may share a task. Other tasks and waits see each one all the same.
#include "check.h"
#include <omp.h>

static int value;

static void add(int amount) {
#pragma omp target nowait depend(inout : value) map(tofrom : value)
  {
    for (volatile int k = 0; k < 20000; k++) {}
    value = 2 * value + amount;
  }
}

static void a_host_task_between_two_sees_only_the_first(void) {
  int seen[10];
  value = 0;
#pragma omp parallel num_threads(2)
#pragma omp single
  for (int i = 0; i < 10; i++) {
    add(0);
    add(1);
#pragma omp task depend(in : value) shared(seen)
    seen[i] = value;
  }
  for (int i = 0, expected = 1; i < 10; i++, expected = 4 * expected + 1) CHECK(seen[i] == expected);
}

static void a_taskgroup_waits_for_its_own(void) {
  value = 0;
  add(1);
#pragma omp taskgroup
  add(1);
  CHECK(value == 3);
}

static void a_nested_task_waits_for_its_own(void) {
  static int inner, token;
#pragma omp target nowait depend(inout : token)
  for (volatile int k = 0; k < 200000; k++) {}
#pragma omp task if (0)
  {
#pragma omp target nowait depend(inout : token) map(from : inner)
    inner = 7;
#pragma omp taskwait
    CHECK(inner == 7);
  }
#pragma omp taskwait
}

/* These lack their `taskwait`, and work with libgomp on an NVIDIA card, which defers nothing. */
static void synchronous_constructs_wait_for_those_on_their_data(void) {
  int total = 0, *sum = &total, step, seen;
#pragma omp target data map(to : total) map(alloc : step)
  {
    for (step = 1; step <= 5; step++) {
#pragma omp target update to(step)
#pragma omp target nowait map(to : step)
      {
        for (volatile int k = 0; k < 20000; k++) {}
        *sum += step;
      }
    }
#pragma omp target map(to : total) map(from : seen)
    seen = total;
    for (int i = 0; i < 5; i++) {
#pragma omp target nowait map(to : total) depend(in : step) depend(inout : total)
      total++;
    }
#pragma omp target update from(total)
    CHECK(seen == 15 && total == 20);
  }
#pragma omp taskwait
}

static void a_scalar_that_is_mapped_by_default_is_read_after_its_predecessor(void) {
  int scalar = 0, seen = 0, token = 0;
#pragma omp target nowait depend(inout : token) map(from : scalar)
  {
    for (volatile int k = 0; k < 200000; k++) {}
    scalar = 7;
  }
#pragma omp target nowait depend(inout : token) defaultmap(to : scalar) map(from : seen)
  seen = scalar;
#pragma omp taskwait
  CHECK(seen == 7);
}

int main(int argc, char **argv) {
  CASE(a_host_task_between_two_sees_only_the_first);
  CASE(a_taskgroup_waits_for_its_own);
  CASE(a_nested_task_waits_for_its_own);
  CASE(a_scalar_that_is_mapped_by_default_is_read_after_its_predecessor);
  CASE(synchronous_constructs_wait_for_those_on_their_data);
}
