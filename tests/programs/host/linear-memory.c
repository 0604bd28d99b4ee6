/* Ten times the threads, tasks or teams take about ten times the memory, at most. */
#include "host.h"

static long done;

/* With each kind of construct that keeps something for every member, and on the way through other sizes. */
static void use_threads(long count) {
  for (long size = count / 10; size <= count; size += count / 10) {
    done = 0;
#pragma omp parallel num_threads(size)
    for (int round = 0; round < 10; round++) {
#pragma omp task
      add(&done, 1);
#pragma omp for schedule(dynamic) nowait
      for (long i = 0; i < 32 * size; i++) add(&done, 1);
#pragma omp for ordered nowait
      for (long i = 0; i < 2; i++)
#pragma omp ordered
        add(&done, size);
    }
    CHECK(done == 10 * 35 * size);
  }
}

/* All exist at once, since the first one ends last. */
static void use_tasks(long count) {
#pragma omp parallel num_threads(8)
#pragma omp single
  {
    omp_event_handle_t gate;
#pragma omp task depend(out : done) detach(gate)
    add(&done, 0);
    for (long i = 0; i < count; i++)
#pragma omp task depend(in : done)
      add(&done, 1);
    omp_fulfill_event(gate);
  }
  CHECK(done == count);
}

static void use_teams(long count) {
#pragma omp teams num_teams(count)
#pragma omp parallel
  if (omp_get_thread_num() == 0) add(&done, 1);
  CHECK(done == count);
}

/* In kibibytes, in a process of its own. */
static long peak(void (*use)(long), long count) {
  int ends[2];
  long kibibytes = 0;
  CHECK(pipe(ends) == 0);
  pid_t child = fork();
  if (child == 0) {
    long before = status_field("VmHWM:");
    use(count);
    kibibytes = status_field("VmHWM:") - before;
    _exit(write(ends[1], &kibibytes, sizeof kibibytes) < 0);
  }
  expect_success_of(child);
  CHECK(read(ends[0], &kibibytes, sizeof kibibytes) == sizeof kibibytes);
  return kibibytes;
}

static void check(const char *name, void (*use)(long), long count) {
  long small = peak(use, count), large = peak(use, 10 * count);
  printf("%ld %s: %ld KiB; %ld: %ld KiB\n", count, name, small, 10 * count, large);
  CHECK(large <= 11 * small);
}

int main(void) {
  check("threads", use_threads, 100);
  check("tasks", use_tasks, 50000);
  check("teams", use_teams, 50000);
}
