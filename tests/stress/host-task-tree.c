/* Random trees of tasks, most of which end before their children. Some are completed by a thread outside the team.
   Each kind of wait must cover exactly what it promises, and every task must run once. */
// run: OMP_NUM_THREADS=2
// run: OMP_NUM_THREADS=32
// run: OMP_NUM_THREADS=256
// run: OMP_NUM_THREADS=5 OMP_WAIT_POLICY=passive OMP_MAX_TASK_PRIORITY=3
#include "stress.h"
#include <omp.h>
#include <stdatomic.h>

enum kind { PLAIN, UNDEFERRED, DEPENDENT, DETACHED, GROUP, WAIT, LOOP, KINDS };

static int events[2];

static void *fulfill_events(void *unused) {
  for (omp_event_handle_t event; read(events[0], &event, sizeof event) == sizeof event;) omp_fulfill_event(event);
  return unused;
}

/* Adds `size` to `*count`, one for each task of a tree. */
static void grow(atomic_long *count, long size, uint64_t stream) {
  static char cells[3];
  dawdle(&stream);
  for (size--; size > 0;) {
    long part = 1 + random_below(&stream, random_below(&stream, 4) ? size : 1);
    uint64_t branch = random_stream(random_below(&stream, 1 << 30));
    atomic_long inner = 0;
    omp_event_handle_t event;
    size -= part;
    switch (random_below(&stream, 2) ? PLAIN : random_below(&stream, KINDS)) {
    case UNDEFERRED:
#pragma omp task if (0)
      grow(count, part, branch);
      break;
    case DEPENDENT:
#pragma omp task depend(in : cells[part % 3]) depend(mutexinoutset : cells[size % 3])
      grow(count, part, branch);
      break;
    case DETACHED:
#pragma omp task detach(event) depend(inout : cells[part % 3])
      {
        CHECK(write(events[1], &event, sizeof event) == sizeof event);
        grow(count, part, branch);
      }
      break;
    case GROUP:
#pragma omp taskgroup
#pragma omp task shared(inner)
      grow(&inner, part, branch);
      CHECK(inner == part);
      *count += part;
      break;
    case WAIT:
#pragma omp task shared(inner)
      grow(count, part, branch), inner = 1;
#pragma omp taskwait
      CHECK(inner == 1);
      break;
    case LOOP:
#pragma omp taskloop grainsize(1 + size % 4) shared(inner)
      for (long i = 0; i < part; i++) inner++;
      CHECK(inner == part);
      *count += part;
      break;
    default:
#pragma omp task priority(part % 4 == 0)
      grow(count, part, branch);
    }
  }
  ++*count;
}

int main(void) {
  stress_begin();
  pthread_t outsider;
  CHECK(pipe(events) == 0 && pthread_create(&outsider, NULL, fulfill_events, NULL) == 0);
  uint64_t stream = random_stream(0);
  do {
    long size = 1 + random_below(&stream, 400), team = 1 + random_below(&stream, threads);
    atomic_long before = 0, after = 0, outside = 0;
#pragma omp parallel num_threads(team)
    {
      grow(&before, size, stream + omp_get_thread_num());
#pragma omp barrier
      CHECK(before == size * team);
#pragma omp single nowait
      grow(&after, size, ~stream);
    }
#pragma omp taskgroup
    grow(&outside, size, stream);
    CHECK(after == size && outside == size);
  } while (time_left());
  CHECK(close(events[1]) == 0 && pthread_join(outsider, NULL) == 0);
}
