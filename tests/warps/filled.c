// Combined loops that are filled. Each is checked against the same loop on the host, at several sizes.
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition) ((condition) ? (void)0 : (printf("line %d fails for %d\n", __LINE__, n), exit(1)))
enum { MOST = 5000 };
static double a[MOST + 1], b[MOST + 1];
static int counts[8];

#pragma omp declare target
static long total;

__attribute__((noinline)) static double from_table(int i, double *extra) {
  double table[8];
  for (int k = 0; k < 8; k++) table[k] = i + k;
  *extra = table[i % 8];
  return exp(i % 3);
}

__attribute__((noinline)) static void count_in(int *where) {
#pragma omp atomic
  *where += 2;
}
#pragma omp end declare target

static void elements(int n) {
  for (int i = 0; i <= MOST; i++) a[i] = -1, b[i] = i;
#pragma omp target teams distribute parallel for
  for (long i = 0; i < n; i++) a[i] += 2 * b[i];
  for (int i = 0; i <= MOST; i++) EXPECT(a[i] == (i < n ? 2 * i - 1 : -1));
#pragma omp target teams distribute parallel for thread_limit(4) num_threads(3)
  for (int i = n; i > 2; i -= 3) a[i] = 0;
  for (int i = 0; i < n; i++) EXPECT(a[i] == (i > 2 && (n - i) % 3 == 0 ? 0 : 2 * i - 1));
#pragma omp target teams distribute parallel for if (parallel : n % 2)
  for (unsigned i = 0; i < (unsigned)n; i++) a[i] = i % 2 ? b[i] : -b[i];
  for (int i = 0; i < n; i++) EXPECT(a[i] == (i % 2 ? i : -i));
}

static void calls_and_private_arrays(int n) {
  int rows = n / 7, steps[4];
#pragma omp target teams distribute parallel for collapse(2) private(steps)
  for (int i = 0; i < rows; i++)
    for (int j = 0; j < 7; j++) {
      double extra;
      for (int k = 0; k < 4; k++) steps[k] = k * j;
      a[7 * i + j] = from_table(i, &extra);
      a[7 * i + j] += extra + steps[i % 4];
    }
  for (int i = 0; i < 7 * rows; i++)
    EXPECT(fabs(a[i] - (exp(i / 7 % 3) + i / 7 + i / 7 % 8 + i / 7 % 4 * (i % 7))) < 1e-9);
}

static void last_values(int n) {
  int last = -5, i = -5;
#pragma omp target teams distribute parallel for lastprivate(last, i)
  for (i = 0; i < n; i++) last = 3 * i;
  EXPECT(n == 0 || (last == 3 * (n - 1) && i == n));
  // There is always a team without an iteration, whose counter must not look like the last one's.
#pragma omp target teams distribute parallel for lastprivate(last)
  for (int k = -n; k < 0; k++) last = k - 6;
  EXPECT(n == 0 || last == -7);
}

static void atomics(int n) {
  int next = 0;
  double sum = 0;
  for (int k = 0; k < 8; k++) counts[k] = 0;
#pragma omp target teams distribute parallel for map(next, sum)
  for (int i = 0; i < n; i++) {
    int own = i, ticket;
    count_in(&own), count_in(&counts[i % 8]);
#pragma omp atomic capture
    ticket = next++;
    a[ticket] = own;
#pragma omp atomic
    sum += i;
  }
  double taken = 0;
  for (int i = 0; i < n; i++) taken += a[i] - 2;
  EXPECT(next == n && sum == n * (n - 1.0) / 2 && taken == sum && counts[0] == (n + 7) / 8 * 2);
}

static void reductions(int n) {
  double sum = 0.5, product = 3;
  float least = 2;
  int most = INT_MIN, all = -1, count = 7;
  unsigned long any = 1ul << 40, parity = 5;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int i = 0; i < n; i++) sum += b[i];
#pragma omp target teams distribute parallel for reduction(+ : count)
  for (int i = 0; i < n; i++) count += i % 2;
#pragma omp target teams distribute parallel for reduction(max : most)
  for (int i = 0; i < n; i++) most = -i - 9 > most ? -i - 9 : most;
  EXPECT(sum == 0.5 + n * (n - 1.0) / 2 && count == 7 + n / 2 && most == (n ? -9 : INT_MIN));
#pragma omp target teams distribute parallel for reduction(* : product) reduction(min : least) reduction(& : all) \
    reduction(| : any) reduction(^ : parity)
  for (int i = 0; i < n; i++) {
    product *= i % 100 ? 1 : -2, all &= ~(1 << i % 5), any |= 1ul << i % 9, parity ^= i;
    if (1.f - i < least) least = 1.f - i;
  }
  for (int i = 0; i < n; i++) parity ^= i;
  EXPECT(product == 3 * pow(-2, (n + 99) / 100) && least == (n ? 2 - n : 2) && parity == 5);
  EXPECT(all == -(1 << (n < 5 ? n : 5)) && any == (1ul << 40) + (1 << (n < 9 ? n : 9)) - 1);
  total = 1;
#pragma omp target teams distribute parallel for reduction(+ : total) map(always, tofrom : total)
  for (int i = 0; i < n; i++) total += i;
  EXPECT(total == 1 + n * (n - 1l) / 2);
}

int main(void) {
  int sizes[] = {0, 1, 31, 32, 33, 127, 128, 129, 511, 512, 513, 1000, MOST};
  for (size_t k = 0; k < sizeof sizes / sizeof *sizes; k++)
    elements(sizes[k]), calls_and_private_arrays(sizes[k]), last_values(sizes[k]), atomics(sizes[k]), reductions(sizes[k]);
  puts("ok");
}
