/* A program without OpenMP opens a plugin that has it, calls it and closes it, over and over. Closing drops the last
   reference to the runtime while its workers are still about. Build this file without -fopenmp. */
// flags: -fno-openmp -fno-openacc -pthread
// library: parts/plugin.c
// run: OMP_NUM_THREADS=2
// run: OMP_NUM_THREADS=32
// run: OMP_NUM_THREADS=256
// run: OMP_NUM_THREADS=5 OMP_WAIT_POLICY=passive OMP_MAX_TASK_PRIORITY=3
#include "stress.h"
#include <dlfcn.h>

static const char *plugin_path;

static void *open_call_close(void *unused) {
  void *plugin = dlopen(plugin_path, RTLD_NOW | RTLD_LOCAL);
  if (!plugin) fprintf(stderr, "%s\n", dlerror());
  CHECK(plugin);
  long (*sum)(int, long) = (long (*)(int, long))dlsym(plugin, "plugin_sum");
  CHECK(sum && sum(threads, 1000) == 499500 + threads);
  CHECK(dlclose(plugin) == 0);
  return unused;
}

int main(int argc, char **argv) {
  stress_begin();
  plugin_path = argc > 1 ? argv[1] : "$ORIGIN/plugin.so";
  CHECK(!dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  uint64_t stream = random_stream(0);
  do {
    /* A thread that exits after the close runs whatever thread destructors the runtime left registered. */
    if (random_below(&stream, 2)) on_pthreads(1, open_call_close);
    else open_call_close(NULL);
    if (random_below(&stream, 8) == 0) usleep(random_below(&stream, 3000));
    CHECK(threads_settle_to(2 * threads + 2));
  } while (time_left());
}
