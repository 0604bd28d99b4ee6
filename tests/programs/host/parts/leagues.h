/* Teams run side by side wherever that is safe, and give the same results where it is not. For four threads. */
#include "check.h"
#include <math.h>
#include <omp.h>
#include <string.h>

enum { THREADS = 4, N = 1000, MANY = 50 };

#pragma omp declare target
/* Whether `teams` teams get here at the same time. */
static __attribute__((noinline)) int meet(int *arrived, int teams) {
  __atomic_fetch_add(arrived, 1, __ATOMIC_SEQ_CST);
  for (double start = omp_get_wtime(); __atomic_load_n(arrived, __ATOMIC_SEQ_CST) < teams;)
    if (omp_get_wtime() - start > 20) return 0;
  return 1;
}

static __attribute__((noinline)) double heavy(int i, const int *n) { return sqrt(i % *n); }
static __attribute__((noinline)) int draw(int *counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); }
static __attribute__((noinline)) void fill(double *row, int len, int value) {
  for (int i = 0; i < len; i++) row[i] = value;
}
static __attribute__((cold, noinline)) void do_something_rare(int *where) { *where = 1; }
int evaluations;
static __attribute__((noinline)) int count_evaluation(void) { return ++evaluations + 2; }
#pragma omp end declare target

static void teams_meet(void) {
  int arrived = 0, met = 0;
#pragma omp target teams num_teams(THREADS) map(arrived) reduction(+ : met)
  met += meet(&arrived, THREADS) && omp_get_num_teams() == THREADS;
  CHECK(met == THREADS);

  arrived = met = 0;
#pragma omp teams num_teams(THREADS) reduction(+ : met)
  met += meet(&arrived, THREADS);
  CHECK(met == THREADS);
}

/* Each loop is one that GPU codes have. It must get a team for each thread, and the right result. */
static void distributed_loops_use_all_threads(int n, double scale) {
  static double values[N];
  double sum = 0, most = 0, expected = 0;
  int teams = 0, last = -1;
  for (int i = 0; i < N; i++) expected += sqrt(i % n);

#pragma omp target teams distribute map(from : values) reduction(max : teams)
  for (int i = 0; i < N; i++) values[i] = scale * heavy(i, &n), teams = omp_get_num_teams();
  CHECK(teams == THREADS && values[N - 1] == scale * sqrt((N - 1) % n));

  teams = 0;
#pragma omp target teams distribute reduction(+ : sum) reduction(max : most, teams) lastprivate(last) map(last)
  for (int i = 0; i < N; i++) sum += sqrt(i % n), most = fmax(most, scale * i), teams = omp_get_num_teams(), last = i;
  CHECK(teams == THREADS && fabs(sum - expected) < 1e-6 && most == scale * (N - 1) && last == N - 1);

  teams = 0, sum = 0;
#pragma omp teams distribute reduction(+ : sum) reduction(max : teams)
  for (int i = 0; i < N; i++) sum += heavy(i, &n), teams = omp_get_num_teams();
  CHECK(teams == THREADS && fabs(sum - expected) < 1e-6);

#pragma omp target teams distribute collapse(2) dist_schedule(static, 7) map(from : values)
  for (int i = 0; i < N / 10; i++)
    for (int j = 0; j < 10; j++) {
      double row[16], varying[n];
      fill(row, 16, omp_get_num_teams());
      fill(varying, n, j);
      switch (j) {
      case 0: row[1] += scale; break;
      case 1: row[2] -= scale; break;
      case 2: row[3] = sin(scale); break;
      case 3: row[4] = cos(scale); break;
      case 4: row[5] *= i; break;
      case 5: row[6] /= n; break;
      }
      values[10 * i + j] = row[j] + varying[i % n];
    }
  for (int i = 0; i < N; i++) CHECK(values[i] == THREADS + i % 10);
}

static void teams_share_the_threads(int asked) {
  int sizes[MANY], levels = 0;
#pragma omp target teams distribute map(from : sizes)
  for (int i = 0; i < MANY; i++)
#pragma omp parallel
    sizes[i] = omp_get_num_teams() * omp_get_num_threads();
  for (int i = 0; i < MANY; i++) CHECK(sizes[i] == THREADS);

#pragma omp target teams num_teams(2) map(from : sizes) reduction(+ : levels)
#pragma omp parallel reduction(+ : levels)
  sizes[omp_get_team_num()] = omp_get_num_threads(), levels += omp_get_level();
  CHECK(sizes[0] == THREADS / 2 && sizes[1] == THREADS / 2 && levels == THREADS);

  /* Sizes that the program names are kept, and then fewer teams run at once. */
  int running = 0, most = 0;
#pragma omp target teams num_teams(MANY) map(sizes, running) reduction(max : most)
#pragma omp parallel num_threads(asked) reduction(max : most)
  {
    most = draw(&running) + 1;
    sizes[omp_get_team_num()] = omp_get_num_threads();
#pragma omp barrier
    __atomic_fetch_sub(&running, 1, __ATOMIC_RELAXED);
  }
  for (int i = 0; i < MANY; i++) CHECK(sizes[i] == asked);
  CHECK(most == asked);

#pragma omp target teams num_teams(MANY) thread_limit(2) map(from : sizes)
#pragma omp parallel
  sizes[omp_get_team_num()] = omp_get_num_threads();
  for (int i = 0; i < MANY; i++) CHECK(sizes[i] == 2);
}

static void check_each_once(int *drawn) {
  for (int i = 0; i < MANY; i++) CHECK(drawn[i] == 1);
  memset(drawn, 0, MANY * sizeof *drawn);
}

/* The counter is private to the target region, and shared by its teams. */
static void private_variables_of_the_target_are_shared(void) {
  int drawn[MANY] = {0}, next = 0;
#pragma omp target teams distribute map(drawn)
  for (int i = 0; i < MANY; i++) {
    int mine;
#pragma omp atomic capture
    mine = next++;
    draw(&drawn[mine]);
  }
  check_each_once(drawn);

#pragma omp target teams distribute map(drawn)
  for (int i = 0; i < MANY; i++) draw(&drawn[draw(&next)]);
  check_each_once(drawn);

  /* GCC moves the unlikely case to another part of the function. */
  int kinds[MANY], *pointers[MANY];
  for (int i = 0; i < MANY; i++) kinds[i] = 5;
#pragma omp target teams distribute map(drawn, kinds)
  for (int i = 0; i < MANY; i++) switch (kinds[i]) {
    case 0: kinds[i] += 3; break;
    case 1: kinds[i] *= 7; break;
    case 2: kinds[i] ^= 9; break;
    case 3: kinds[i] -= i; break;
    case 4: kinds[i] <<= 2; break;
    case 5: do_something_rare(&kinds[i]), drawn[__atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)]++; break;
    case 6: kinds[i] /= 3; break;
    }
  check_each_once(drawn);

#pragma omp target teams distribute map(drawn) map(alloc : pointers)
  for (int i = 0; i < MANY; i++) {
    *(int *volatile *)&pointers[i] = &next;
    drawn[__atomic_fetch_add(*(int *volatile *)&pointers[i], 1, __ATOMIC_RELAXED)]++;
  }
  check_each_once(drawn);

  long double wide = 0;
#pragma omp target teams distribute num_teams(MANY) map(drawn)
  for (int i = 0; i < MANY; i++) {
    long double mine;
#pragma omp atomic capture
    mine = wide++;
    draw(&drawn[(int)mine]);
  }
  check_each_once(drawn);

#pragma omp target teams num_teams(MANY) map(drawn)
#pragma omp parallel num_threads(1)
#pragma omp critical
  draw(&drawn[next++]);
  check_each_once(drawn);
}

static void clauses_are_evaluated_once(void) {
  int teams = 0;
#pragma omp target map(teams) map(always, tofrom : evaluations)
#pragma omp teams num_teams(count_evaluation()) reduction(+ : teams)
  teams++;
  CHECK(teams == 3 && evaluations == 1);
}

int main(int argc, char **argv) {
  teams_meet();
  distributed_loops_use_all_threads(16 + argc, 0.5 * argc);
  teams_share_the_threads(2 + argc);
  private_variables_of_the_target_are_shared();
  clauses_are_evaluated_once();
}
