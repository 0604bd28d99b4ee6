// Neither the stack nor the dependence graph grows faster than the program's own work, however many tasks there are.
// run: -- chains_of_tasks_need_no_stack
// run: -- a_lock_holder_queues_as_many_tasks_as_on_libgomp
// run: -- runs_of_dependences_take_linear_memory
// run: -- runs_of_any_length_keep_their_order
#include "host.h"

enum { LINKS = 200000 };
static long done;

static void walk(long left) {
  if (left == 0) return;
#pragma omp task
  add(&done, 1);
#pragma omp task
  walk(left - 1);
}

static void walk_with_dependences(long left) {
  if (left == 0) return;
#pragma omp task depend(in : done)
  add(&done, 1);
#pragma omp task depend(in : done) priority(1)
  walk_with_dependences(left - 1);
}

static void walk_by_taskloop(long left) {
  if (left == 0) return;
#pragma omp taskloop nogroup num_tasks(2)
  for (int i = 0; i < 2; i++) i == 0 ? (void)add(&done, 1) : walk_by_taskloop(left - 1);
}

static void walk_with_large_frames(long left) {
  volatile char frame[256 << 10];
  for (size_t i = 0; i < sizeof frame; i += 64 << 10) frame[i] = 0;
  if (left == 0) return;
#pragma omp task
  add(&done, 1);
#pragma omp task
  walk_with_large_frames(left - 1);
  CHECK(frame[0] == 0);
}

static void chains_of_tasks_need_no_stack(void) {
  void (*walks[])(long) = {walk, walk_with_dependences, walk_by_taskloop, walk_with_large_frames};
  for (int kind = 0; kind < 4; kind++)
    for (int threads = 1; threads <= 2; threads++) {
      done = 0;
#pragma omp parallel num_threads(threads)
#pragma omp single
      walks[kind](LINKS);
      CHECK(done == LINKS);
    }
}

static void count_in_turn(void) {
#pragma omp critical
  done++;
}

static void a_lock_holder_queues_as_many_tasks_as_on_libgomp(void) {
  for (int threads = 1; threads <= 32; threads *= 2) {
    done = 0;
#pragma omp parallel num_threads(threads)
#pragma omp single
#pragma omp critical
    for (int i = 0; i <= 64 * threads; i++) {
#pragma omp task
      count_in_turn();
    }
    CHECK(done == 64 * threads + 1);
  }
}

/* Three runs of `len` tasks, all held back until the last has been created. */
static void three_runs(long len) {
  long sum = 0, reads = 0, turns = 0;
#pragma omp parallel num_threads(4)
#pragma omp single
  {
    omp_event_handle_t arrived;
#pragma omp task depend(out : sum) detach(arrived)
    sum = 0;
    for (long i = 0; i < len; i++) {
#pragma omp task depend(inoutset : sum)
      add(&sum, 1);
    }
#pragma omp task depend(in : sum) depend(inoutset : sum)
    CHECK(add(&reads, 0) == 0);
    for (long i = 0; i < len; i++) {
#pragma omp task depend(in : sum)
      add(&reads, sum == len);
    }
    for (long i = 0; i < len; i++) {
#pragma omp task depend(mutexinoutset : sum)
      turns += reads == len;
    }
    omp_fulfill_event(arrived);
  }
  CHECK(reads == len && turns == len);
}

/* An edge for each pair would take 500 MB. */
static void runs_of_dependences_take_linear_memory(void) {
  three_runs(4000);
  CHECK(status_field("VmHWM:") < 50 << 10);
}

static void runs_of_any_length_keep_their_order(void) {
  for (long len = 0; len < 40; len++) three_runs(len);
  // Here earlier runs complete while later ones are being created.
  long sum = 0, expected = 0;
#pragma omp parallel num_threads(4)
#pragma omp single
  for (int round = 0; round < 3000; round++) {
    for (int i = 0; i < round % 13; i++, expected++) {
#pragma omp task depend(inoutset : sum)
      add(&sum, 1);
    }
    for (int i = 0; i < round % 11; i++) {
#pragma omp task depend(in : sum) firstprivate(expected)
      CHECK(sum == expected);
    }
  }
  CHECK(sum == expected);
}

int main(int argc, char **argv) {
#define CASE(name) if (strcmp(argv[1], #name) == 0) return name(), 0
  CASE(chains_of_tasks_need_no_stack);
  CASE(a_lock_holder_queues_as_many_tasks_as_on_libgomp);
  CASE(runs_of_dependences_take_linear_memory);
  CASE(runs_of_any_length_keep_their_order);
  return 2;
}
