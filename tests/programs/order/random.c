// Draws programs of OpenACC's asynchronous operations from a seed, runs them, and compares them with a model that does
// each operation at once. The arguments are the first seed and the number of programs.
//
// Each cell remembers the last operation that used it, and the next gets the `wait` that OpenACC asks for, so no program
// has a race. Every other program leaves out the waits that only protect the host's memory, as libgomp on CUDA allows.
// flags: -O1 -pthread
// run: -- 1 150
#include <openacc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned long word;
enum { CELLS = 96, CHUNK = 8, QUEUES = 4, HOST = QUEUES, MOST_THREADS = 3 };
/* The host's and the device's copy of data that stays mapped, memory from `acc_malloc`, data that only kernels map, and
   both copies of data that enters and exits in chunks. */
enum place { RESIDENT, RESIDENT_ON_DEVICE, RAW, LOOSE, CHUNKS, CHUNKS_ON_DEVICE, PLACES };

struct thread {
  uint64_t random;
  int seed, first_queue, operations, spares_host_waits, wrong;
  unsigned menu;
  word resident[CELLS], loose[CELLS], chunks[CELLS], *raw, model[PLACES][CELLS];
  int chunk_counts[CELLS / CHUNK];
  /* `clocks[a][b]` is the last operation of b's that a is known to come after. */
  int clocks[QUEUES + 1][QUEUES + 1];
  struct { int queue, time; } last[PLACES][CELLS];
};

/* All threads read these, and so share their entries. */
static word table[4] = {3, 5, 7, 11}, scale = 13;

static int below(struct thread *t, int limit) {
  t->random = t->random * 6364136223846793005u + 1442695040888963407u;
  return (t->random >> 33) % limit;
}

static int async(struct thread *t, int queue) { return queue == HOST ? acc_async_sync : t->first_queue + queue; }

static void wait_for(struct thread *t, int queue, int waiter) {
  int id = async(t, queue), waiting = async(t, waiter);
  if (waiter != HOST && below(t, 2)) {
#pragma acc wait(id) async(waiting)
  } else if (waiter != HOST)
    acc_wait_async(id, waiting);
  else if (below(t, 8) || !acc_async_test(id))
    acc_wait(id);
  for (int other = 0; other < QUEUES; other++)
    if (t->clocks[waiter][other] < t->clocks[queue][other]) t->clocks[waiter][other] = t->clocks[queue][other];
}

/* Orders the next operation of `queue` after the last on these cells, and returns the model's. */
static word *use(struct thread *t, int queue, enum place place, int start, int len) {
  int is_on_host = place == RESIDENT || place == LOOSE || place == CHUNKS;
  for (int i = start; i < start + len && !(is_on_host && t->spares_host_waits); i++) {
    int other = t->last[place][i].queue, time = t->last[place][i].time;
    if (other != HOST && other != queue && t->clocks[queue][other] < time && t->clocks[HOST][other] < time)
      wait_for(t, other, below(t, 16) ? queue : HOST);
    t->last[place][i].queue = queue, t->last[place][i].time = t->clocks[queue][queue] + 1;
  }
  return t->model[place] + start;
}

static void compare(struct thread *t, enum place place, const word *cells, int start, int len) {
  word *expected = use(t, HOST, place, start, len);
  for (int i = 0; i < len && !t->wrong; i++)
    if ((t->wrong = cells[start + i] != expected[i]))
      fprintf(stderr, "seed %d: cell %d of place %d is %lu, not %lu\n", t->seed, start + i, place, cells[start + i], expected[i]);
}

static __attribute__((noinline)) void parallel_on_present(word *a, int n, word v, int id) {
#pragma acc parallel loop num_gangs(1) present(a[0:n]) copyin(table) firstprivate(v, scale) async(id)
  for (int i = 0; i < n; i++) a[i] = a[i] * scale + table[i & 3] + v;
}

static __attribute__((noinline)) void kernels_on_present(word *a, int n, word v, int id) {
  int i;
#pragma acc kernels present(a[0:n]) async(id)
  for (i = 0; i < n; i++) a[i] = a[i] * 3 + v;
}

static __attribute__((noinline)) void parallel_with_copy(word *a, int n, word v, int id) {
#pragma acc parallel loop num_gangs(1) copy(a[0:n]) async(id)
  for (int i = 0; i < n; i++) a[i] = a[i] * 5 + v;
}

static __attribute__((noinline)) void in_to_raw(word *to, word *from, int n, int id) {
#pragma acc parallel loop num_gangs(1) deviceptr(to) copyin(from[0:n]) async(id)
  for (int i = 0; i < n; i++) to[i] = to[i] * 7 + from[i];
}

static __attribute__((noinline)) void present_to_out(word *to, word *from, int n, int id) {
#pragma acc parallel loop num_gangs(1) copyout(to[0:n]) present(from[0:n]) async(id)
  for (int i = 0; i < n; i++) to[i] = from[i] + 1;
}

static __attribute__((noinline)) void sum_of_raw(word *sum, word *from, int n, int id) {
#pragma acc serial deviceptr(from) copy(sum[0:1]) async(id)
  for (int i = 0; i < n; i++) *sum += from[i];
}

static __attribute__((noinline)) void keep_busy(int id) {
#pragma acc serial async(id)
  for (volatile int k = 0; k < 20000; k++) {}
}

enum operation {
  PARALLEL, KERNELS, COPY, IN_TO_RAW, PRESENT_TO_OUT, SUM, UPDATE_DEVICE, UPDATE_SELF, TO_RAW, FROM_RAW, RAW_TO_RESIDENT,
  ENTER, EXIT, ON_CHUNK, HOST_WRITE, HOST_READ, WAIT, BUSY, OPERATIONS
};

static void operate(struct thread *t, enum operation operation, int queue) {
  int n = 1 + below(t, below(t, 4) ? 3 : CELLS / 2), id = async(t, queue);
  /* Small sections gather at the start, so that they overlap. */
  int a = below(t, below(t, 2) ? 6 : CELLS - n), b = below(t, below(t, 2) ? 6 : CELLS - n);
  int chunk = below(t, CELLS / CHUNK), *count = &t->chunk_counts[chunk];
  word v = below(t, 1000), *to, *from, *piece = t->chunks + chunk * CHUNK;
  size_t bytes = n * sizeof v;
#define EACH(statement) for (int i = 0; i < n; i++) statement
#define BOTH(to_place, to_start, from_place, from_start) \
  to = use(t, queue, to_place, to_start, n), from = use(t, queue, from_place, from_start, n)
  switch (operation) {
  case PARALLEL:
    to = use(t, queue, RESIDENT_ON_DEVICE, a, n);
    parallel_on_present(t->resident + a, n, v, id);
    EACH(to[i] = to[i] * scale + table[i & 3] + v);
    break;
  case KERNELS:
    to = use(t, queue, RESIDENT_ON_DEVICE, a, n);
    kernels_on_present(t->resident + a, n, v, id);
    EACH(to[i] = to[i] * 3 + v);
    break;
  case COPY:
    to = use(t, queue, LOOSE, a, n);
    parallel_with_copy(t->loose + a, n, v, id);
    EACH(to[i] = to[i] * 5 + v);
    break;
  case IN_TO_RAW:
    BOTH(RAW, a, LOOSE, b);
    in_to_raw(t->raw + a, t->loose + b, n, id);
    EACH(to[i] = to[i] * 7 + from[i]);
    break;
  case PRESENT_TO_OUT:
    BOTH(LOOSE, a, RESIDENT_ON_DEVICE, b);
    present_to_out(t->loose + a, t->resident + b, n, id);
    EACH(to[i] = from[i] + 1);
    break;
  case SUM:
    to = use(t, queue, LOOSE, a, 1), from = use(t, queue, RAW, b, n);
    sum_of_raw(t->loose + a, t->raw + b, n, id);
    EACH(*to += from[i]);
    break;
  case UPDATE_DEVICE:
    BOTH(RESIDENT_ON_DEVICE, a, RESIDENT, a);
    acc_update_device_async(t->resident + a, bytes, id);
    memcpy(to, from, bytes);
    break;
  case UPDATE_SELF:
    BOTH(RESIDENT, a, RESIDENT_ON_DEVICE, a);
    acc_update_self_async(t->resident + a, bytes, id);
    memcpy(to, from, bytes);
    break;
  case TO_RAW:
    BOTH(RAW, a, LOOSE, b);
    acc_memcpy_to_device_async(t->raw + a, t->loose + b, bytes, id);
    memcpy(to, from, bytes);
    break;
  case FROM_RAW:
    BOTH(LOOSE, a, RAW, b);
    acc_memcpy_from_device_async(t->loose + a, t->raw + b, bytes, id);
    memcpy(to, from, bytes);
    break;
  case RAW_TO_RESIDENT:
    BOTH(RESIDENT_ON_DEVICE, a, RAW, b);
    acc_memcpy_device_async(acc_deviceptr(t->resident + a), t->raw + b, bytes, id);
    memcpy(to, from, bytes);
    break;
  case ENTER:
    n = CHUNK, BOTH(CHUNKS_ON_DEVICE, chunk * CHUNK, CHUNKS, chunk * CHUNK);
    acc_copyin_async(piece, CHUNK * sizeof v, id);
    if (++*count == 1) EACH(to[i] = from[i]);
    break;
  case EXIT:
    if (*count == 0) break;
    n = CHUNK, BOTH(CHUNKS, chunk * CHUNK, CHUNKS_ON_DEVICE, chunk * CHUNK);
    (v % 4 ? acc_copyout_async : acc_delete_async)(piece, CHUNK * sizeof v, id);
    if (--*count == 0 && v % 4) EACH(to[i] = from[i]);
    break;
  case ON_CHUNK:
    n = CHUNK, to = use(t, queue, *count ? CHUNKS_ON_DEVICE : CHUNKS, chunk * CHUNK, n);
    parallel_with_copy(piece, n, v, id);
    EACH(to[i] = to[i] * 5 + v);
    break;
  case HOST_WRITE:
    to = use(t, HOST, v % 2 ? RESIDENT : LOOSE, a, n);
    EACH((v % 2 ? t->resident : t->loose)[a + i] = to[i] = v + i);
    break;
  case HOST_READ: compare(t, v % 2 ? RESIDENT : LOOSE, v % 2 ? t->resident : t->loose, a, n); break;
  case WAIT: wait_for(t, below(t, QUEUES), queue); break;
  default:
    if (queue != HOST && v < 200) keep_busy(id);
  }
  t->clocks[queue][queue]++;
}

static void *run(void *thread) {
  struct thread *t = thread;
  t->raw = acc_malloc(sizeof t->loose);
  for (int i = 0; i < CELLS; i++)
    for (enum place place = 0; place < PLACES; place++)
      t->resident[i] = t->loose[i] = t->chunks[i] = t->model[place][i] = i;
  acc_copyin(t->resident, sizeof t->resident);
  acc_memcpy_to_device(t->raw, t->loose, sizeof t->loose);
  keep_busy(async(t, below(t, QUEUES)));
  int has_synchronous = below(t, 2);
  for (int done = 0; done < t->operations;) {
    enum operation operation = below(t, OPERATIONS);
    if (t->menu >> operation & 1) done++, operate(t, operation, has_synchronous && !below(t, 30) ? HOST : below(t, QUEUES));
  }
  for (int queue = 0; queue < QUEUES; queue++) wait_for(t, queue, HOST);
  word fetched[CELLS];
  compare(t, RESIDENT, t->resident, 0, CELLS);
  compare(t, LOOSE, t->loose, 0, CELLS);
  compare(t, CHUNKS, t->chunks, 0, CELLS);
  acc_memcpy_from_device(fetched, t->raw, sizeof fetched);
  compare(t, RAW, fetched, 0, CELLS);
  acc_copyout(t->resident, sizeof t->resident);
  compare(t, RESIDENT_ON_DEVICE, t->resident, 0, CELLS);
  for (int start = 0; start < CELLS; start += CHUNK)
    if (t->chunk_counts[start / CHUNK]) {
      acc_copyout_finalize(t->chunks + start, CHUNK * sizeof(word));
      compare(t, CHUNKS_ON_DEVICE, t->chunks, start, CHUNK);
    }
  acc_free(t->raw);
  return NULL;
}

static int is_wrong(int seed) {
  static struct thread threads[MOST_THREADS];
  pthread_t ids[MOST_THREADS];
  struct thread dice = {.random = seed * 0x9e3779b97f4a7c15u};
  int count = 1 + below(&dice, MOST_THREADS), share_queues = !below(&dice, 4), wrong = 0;
  for (int i = 0; i < count; i++) {
    /* A menu with few downloads and waits lets hundreds of operations gather. */
    unsigned menu = below(&dice, 1 << OPERATIONS) | 1 << PARALLEL;
    if (!below(&dice, 4)) menu &= 1 << PARALLEL | 1 << IN_TO_RAW | 1 << UPDATE_DEVICE | 1 << TO_RAW | 1 << RAW_TO_RESIDENT | 1 << BUSY;
    threads[i] = (struct thread){.random = dice.random + i, .seed = seed, .first_queue = share_queues ? 0 : i * QUEUES,
                                 .operations = below(&dice, 5) ? 40 : 600, .spares_host_waits = seed % 2, .menu = menu};
    if (pthread_create(&ids[i], NULL, run, &threads[i]) != 0) exit(2);
  }
  for (int i = 0; i < count; i++) pthread_join(ids[i], NULL), wrong |= threads[i].wrong;
  return wrong;
}

int main(int argc, char **argv) {
  int first = argc > 2 ? atoi(argv[1]) : 1, count = argc > 2 ? atoi(argv[2]) : 1, wrong = 0;
  acc_init(acc_device_default);
  for (int seed = first; seed < first + count; seed++) wrong += is_wrong(seed);
  printf("%d of %d programs wrong\n", wrong, count);
  return wrong != 0;
}
