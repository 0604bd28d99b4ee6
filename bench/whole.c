/* Whole programs, which are measured from outside. Each checks its result, and prints its peak resident MiB.

   usage: whole start | region | idle | busy | relax | queens N | sort N | entries N */
#include <omp.h>
#include <openacc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int start(void) {
  int threads = 0;
#pragma omp parallel reduction(+ : threads)
  threads++;
  return threads == omp_get_max_threads();
}

/* An interactive program: short bursts, with the team idle in between. */
static int idle(void) {
  for (int burst = 0; burst < 30; burst++) {
    if (!start()) return 0;
    usleep(10000);
  }
  return 1;
}

/* Another user's job, for the others to run beside. It ends with its parent. */
static int busy(void) {
  for (pid_t parent = getppid(); getppid() == parent;)
    for (volatile int i = 0; i < 10000000; i++) {}
  return 1;
}

/* A small grid, so that forks and barriers matter. */
static int relax(void) {
  enum { SIDE = 96, SWEEPS = 10000 };
  static double grid[2][SIDE][SIDE];
  for (int i = 0; i < SIDE; i++)
    for (int j = 0; j < SIDE; j++)
      if (i % (SIDE - 1) == 0 || j % (SIDE - 1) == 0) grid[0][i][j] = grid[1][i][j] = 1;
  for (int sweep = 0; sweep < SWEEPS; sweep++) {
    double (*from)[SIDE] = grid[sweep % 2], (*to)[SIDE] = grid[1 - sweep % 2];
#pragma omp parallel for
    for (int i = 1; i < SIDE - 1; i++)
      for (int j = 1; j < SIDE - 1; j++)
        to[i][j] = (from[i - 1][j] + from[i + 1][j] + from[i][j - 1] + from[i][j + 1]) / 4;
  }
  return grid[0][SIDE / 2][SIDE / 2] > 0.99;
}

/* A task for every square that is free, with no cut-off. */
static long place(int n, unsigned columns, unsigned left, unsigned right) {
  if (columns == (1u << n) - 1) return 1;
  long found[32] = {0}, total = 0;
  for (int column = 0; column < n; column++)
    if (!((columns | left | right) >> column & 1)) {
      const unsigned bit = 1u << column;
#pragma omp task shared(found)
      found[column] = place(n, columns | bit, (left | bit) << 1, (right | bit) >> 1);
    }
#pragma omp taskwait
  for (int column = 0; column < n; column++) total += found[column];
  return total;
}

static int queens(int n) {
  static const long solutions[] = {1, 1, 0, 0, 2, 10, 4, 40, 92, 352, 724, 2680, 14200, 73712, 365596};
  long total;
#pragma omp parallel
#pragma omp single
  total = place(n, 0, 0, 0);
  return n < 15 && total == solutions[n];
}

static void merge_sort(int *values, int *spare, long n) {
  if (n < 2) return;
#pragma omp task if (n > 256) final(n <= 256)
  merge_sort(values, spare, n / 2);
  merge_sort(values + n / 2, spare + n / 2, n - n / 2);
#pragma omp taskwait
  for (long out = 0, i = 0, j = n / 2; out < n; out++)
    spare[out] = values[j == n || (i < n / 2 && values[i] <= values[j]) ? i++ : j++];
  memcpy(values, spare, n * sizeof *values);
}

static int sort(long n) {
  int *values = malloc(2 * n * sizeof *values), is_sorted = 1;
  for (long i = 0; i < n; i++) values[i] = rand();
#pragma omp parallel
#pragma omp single
  merge_sort(values, values + n, n);
  for (long i = 1; i < n; i++) is_sorted &= values[i - 1] <= values[i];
  return is_sorted;
}

/* LLVM's libomp cannot load a program that has these. */
#ifdef DEVICE
static int region(void) {
  int x = 1;
#pragma omp target map(x)
  x++;
  return x == 2;
}

/* Neither copy of the data is touched, so the memory that this takes is the map's, with both of its indexes. */
static int entries(long n) {
  enum { BYTES = 64, STRIDE = 7919 };
  char *cells = malloc(n * BYTES);
  for (long i = 0; i < n; i++) {
    char *cell = cells + i * STRIDE % n * BYTES;
#pragma omp target enter data map(alloc : cell[0 : BYTES])
  }
  return acc_hostptr(acc_deviceptr(cells)) == cells;
}
#endif

/* The parent cannot tell, because what the kernel reports to it includes its own size at the fork. */
static void print_peak(void) {
  FILE *status = fopen("/proc/self/status", "r");
  char line[256];
  double kibibytes;
  while (status && fgets(line, sizeof line, status))
    if (sscanf(line, "VmHWM: %lf", &kibibytes) == 1) printf("%f\n", kibibytes / 1024);
}

int main(int argc, char **argv) {
  const char *name = argc > 1 ? argv[1] : "";
  const long n = argc > 2 ? atol(argv[2]) : 1;
  const int is_right = !strcmp(name, "start")     ? start()
                       : !strcmp(name, "idle")    ? idle()
                       : !strcmp(name, "busy")    ? busy()
                       : !strcmp(name, "relax")   ? relax()
                       : !strcmp(name, "queens")  ? queens(n)
                       : !strcmp(name, "sort")    ? sort(n)
#ifdef DEVICE
                       : !strcmp(name, "region")  ? region()
                       : !strcmp(name, "entries") ? entries(n)
#endif
                                                  : 0;
  if (!is_right) fprintf(stderr, "whole: %s failed\n", name);
  print_peak();
  return !is_right;
}
