/* Four kernels on resident data, beside the same loops on all of the host's cores. Rows are nanoseconds per element, or
   per pair of bodies. Build with -fopenmp; with -DSIMD too for the simd_ rows; or with -fopenacc for the acc_ rows. */
#include "kernels.h"
#include <omp.h>

#define TRIAD for (long i = 0; i < COUNT; i++) a[i] = b[i] + s * c[i]
#define ROWS for (long i = 1; i < SIDE - 1; i++)
#define COLUMNS \
  for (long j = 1; j < SIDE - 1; j++) \
  a[i * SIDE + j] = s * (b[(i - 1) * SIDE + j] + b[(i + 1) * SIDE + j] + b[i * SIDE + j - 1] + b[i * SIDE + j + 1]) + \
                    b[i * SIDE + j]
#define NBODY for (int i = 0; i < BODIES; i++) a[i] = s * force_on(i, b, c)
#define SUM for (long i = 0; i < COUNT; i++) sum += b[i] * c[i]

/* The position of body i is (b[i], b[BODIES + i], b[2 * BODIES + i]), and its mass c[i]. */
static inline __attribute__((always_inline)) double force_on(int i, const double *b, const double *c) {
  double force = 0;
  for (int j = 0; j < BODIES; j++) {
    double dx = b[j] - b[i], dy = b[BODIES + j] - b[BODIES + i], dz = b[2 * BODIES + j] - b[2 * BODIES + i];
    double square = dx * dx + dy * dy + dz * dz + 1;
    force += c[j] * dx / (square * sqrt(square));
  }
  return force;
}

#ifdef _OPENACC
#include <openacc.h>
#define PREFIX "acc_"
static int has_device(void) { return acc_get_device_type() != acc_device_host; }
static void send(double *array) { acc_copyin(array, COUNT * sizeof *array); }
static void fetch(double *element) { acc_update_self(element, sizeof *element); }

static void device_triad(double *a, double *b, double *c, double s) {
#pragma acc parallel loop present(a[:COUNT], b[:COUNT], c[:COUNT])
  TRIAD;
}

static void device_stencil(double *a, double *b, double *c, double s) {
#pragma acc parallel loop gang present(a[:COUNT], b[:COUNT])
  ROWS {
#pragma acc loop vector
    COLUMNS;
  }
}

static void device_nbody(double *a, double *b, double *c, double s) {
#pragma acc parallel loop gang vector present(a[:COUNT], b[:COUNT], c[:COUNT])
  NBODY;
}

static double device_sum(double *b, double *c) {
  double sum = 0;
#pragma acc parallel loop reduction(+ : sum) present(b[:COUNT], c[:COUNT])
  SUM;
  return sum;
}
#else
#ifdef SIMD
#define PREFIX "simd_"
#define LOOP parallel for simd
#else
#define PREFIX ""
#define LOOP parallel for
#endif
static int has_device(void) { return omp_get_num_devices() > 0; }

static void send(double *array) {
#pragma omp target enter data map(to : array[:COUNT])
}

static void fetch(double *element) {
#pragma omp target update from(element[:1])
}

static void device_triad(double *a, double *b, double *c, double s) {
#pragma omp target teams distribute LOOP
  TRIAD;
}

static void device_stencil(double *a, double *b, double *c, double s) {
#pragma omp target teams distribute parallel for
  ROWS {
#ifdef SIMD
#pragma omp simd
#endif
    COLUMNS;
  }
}

static void device_nbody(double *a, double *b, double *c, double s) {
#pragma omp target teams distribute LOOP
  NBODY;
}

static double device_sum(double *b, double *c) {
  double sum = 0;
#pragma omp target teams distribute LOOP reduction(+ : sum)
  SUM;
  return sum;
}

static void host_triad(double *a, double *b, double *c, double s) {
#pragma omp LOOP
  TRIAD;
}

static void host_stencil(double *a, double *b, double *c, double s) {
#pragma omp parallel for
  ROWS {
#ifdef SIMD
#pragma omp simd
#endif
    COLUMNS;
  }
}

static void host_nbody(double *a, double *b, double *c, double s) {
#pragma omp LOOP
  NBODY;
}

static double host_sum(double *b, double *c) {
  double sum = 0;
#pragma omp LOOP reduction(+ : sum)
  SUM;
  return sum;
}

static double on_host(enum kernel kernel, double s, long probe) {
  if (kernel == REDUCTION) return host_sum(y, z);
  (kernel == TRIAD_KERNEL ? host_triad : kernel == STENCIL ? host_stencil : host_nbody)(x, y, z, s);
  return x[probe];
}
#endif

static double on_device(enum kernel kernel, double s, long probe) {
  if (kernel == REDUCTION) return device_sum(y, z);
  (kernel == TRIAD_KERNEL ? device_triad : kernel == STENCIL ? device_stencil : device_nbody)(x, y, z, s);
  fetch(&x[probe]);
  return x[probe];
}

int main(int argc, char **argv) {
  bench_begin(argc, argv);
  require_device(has_device());
  make_arrays();
  send(x), send(y), send(z);
  kernel_rows(PREFIX, on_device);
#ifdef _OPENMP
  kernel_rows("ref_" PREFIX, on_host);
#endif
  return bench_end();
}
