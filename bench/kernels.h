/* The data, timing and checks of the kernels that kernels.c and opencl.c both have. */
#include "bench.h"
#include <math.h>

#ifndef SIDE
#define SIDE 2048
#endif
enum { COUNT = SIDE * SIDE, BODIES = 4096 };
enum kernel { TRIAD_KERNEL, STENCIL, NBODY_KERNEL, REDUCTION };

/* Runs a kernel once with the factor `s`. Returns element `probe` of its output, or its sum. */
typedef double runner_fn(enum kernel kernel, double s, long probe);

static double *x, *y, *z;
static runner_fn *runner;
static enum kernel current;

static void make_arrays(void) {
  x = calloc(COUNT, sizeof *x), y = malloc(COUNT * sizeof *y), z = malloc(COUNT * sizeof *z);
  CHECK(x && y && z);
  for (long i = 0; i < COUNT; i++) y[i] = i, z[i] = 2;
}

static double expected(enum kernel kernel, double s, long probe) {
  if (kernel == REDUCTION) return (double)COUNT * (COUNT - 1);
  if (kernel != NBODY_KERNEL) return probe + s * (kernel == TRIAD_KERNEL ? 2 : 4.0 * probe);
  double force = 0;
  for (long d = -probe; d < BODIES - probe; d++) force += 2 * d / pow(3.0 * d * d + 1, 1.5);
  return s * force;
}

static double timed(long rounds) {
  static double s;
  int is_nbody = current == NBODY_KERNEL;
  long probe = is_nbody ? random_below(64) : (1 + random_below(SIDE - 2)) * SIDE + 1 + random_below(SIDE - 2);
  double result = 0;
  int64_t start = now();
  for (long r = 0; r < rounds; r++) result = runner(current, ++s, probe);
  double ns = ns_each(start, rounds * (is_nbody ? BODIES * BODIES : COUNT));
  CHECK(fabs(result - expected(current, s, probe)) <= (is_nbody ? 1e-9 * fabs(result) : 0));
  return ns;
}

static void kernel_rows(const char *prefix, runner_fn *run) {
  static const char *const names[] = {"triad", "stencil", "nbody", "reduction"};
  runner = run;
  for (current = 0; current <= REDUCTION; current++) {
    char name[32];
    snprintf(name, sizeof name, "%s%s", prefix, names[current]);
    row(name, timed);
  }
}
