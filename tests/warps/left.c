// Kernels that are left as they are. Each directive's comment is a part of the reason that the profile gives.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition) ((condition) ? (void)0 : (printf("line %d fails\n", __LINE__), exit(1)))
#define LOOP for (int i = 0; i < n; i++)
enum { N = 600 };
static int a[N], bins[200];

#pragma omp declare target
static int tree(int depth) { return depth < 2 ? depth : tree(depth - 1) + tree(depth - 2); }
static int twice(int i) { return 2 * i; }
static int (*volatile function)(int) = twice;
#pragma omp end declare target

int main(int argc, char **argv) {
  int n = N - 1 + argc, sum = 0, table[100] = {[7] = 3};
#pragma omp target teams distribute parallel for num_teams(3) // num_teams
  LOOP a[i] = i;
  LOOP EXPECT(a[i] == i);
#pragma omp target teams distribute parallel for // number of its team or thread
  LOOP a[i] = omp_get_thread_num();
  EXPECT(a[N - 1] > 0);
#pragma omp target teams distribute parallel for // number of its team or thread
  LOOP a[i] = i % omp_get_num_threads();
  EXPECT(a[1] == 1);
#pragma omp target teams distribute parallel for // omp_get_team_num
  LOOP a[i] = omp_get_team_num();
  EXPECT(a[1] == 0);
#pragma omp target teams distribute parallel for schedule(static, 3) // a schedule other
  LOOP a[i] = 1;
#pragma omp target teams distribute parallel for // narrower than `int`
  for (short i = 0; i < (short)n; i++) a[i] = 1;
#pragma omp target teams distribute parallel for // narrower than `int`
  for (unsigned char i = 0; i < (unsigned char)n; i++) a[i] = 1;
#pragma omp target teams distribute parallel for schedule(dynamic) // a schedule other
  LOOP a[i]++;
#pragma omp target teams distribute parallel for simd // simd
  LOOP a[i]++;
#pragma omp target teams distribute // not one combined
  for (int j = 0; j < 2; j++)
#pragma omp parallel for
    for (int i = j; i < n; i += 2) a[i]++;
#pragma omp target teams distribute parallel for firstprivate(table) // between `teams` and `parallel`
  LOOP a[i] += table[7 + i / n];
#pragma omp target teams distribute parallel for // recursive
  LOOP a[i] += tree(5 + i / n);
#pragma omp target teams distribute parallel for // through a pointer
  LOOP a[i] += function(1);
  LOOP EXPECT(a[i] == 14);
#pragma omp target teams distribute parallel for // malloc
  LOOP {
    int *volatile own = malloc(sizeof *own);
    *own = i, a[i] = *own, free(own);
  }
#pragma omp target teams distribute parallel for // printf
  LOOP if (a[i] != i) printf("%d is wrong\n", i);
#pragma omp target teams distribute parallel for // the limit is
  LOOP {
    volatile int large[2000];
    large[i] = i, a[i] = large[i];
  }
#pragma omp target teams distribute parallel for // variable length
  LOOP {
    volatile int sized[i + 1];
    sized[i] = 1, a[i] += sized[i];
  }
  LOOP EXPECT(a[i] == i + 1);
#pragma omp target teams distribute parallel for map(sum) // `atomic` that is not a relaxed
  LOOP {
#pragma omp atomic seq_cst
    sum++;
  }
#pragma omp target teams distribute parallel for // a lock
  LOOP {
#pragma omp critical
    a[i] = 0;
  }
#pragma omp target teams distribute parallel for // a wait
  LOOP for (int seen = 1; seen;) {
#pragma omp atomic read
    seen = a[i];
  }
#pragma omp target teams distribute parallel for reduction(+ : bins[:200]) // `reduction`
  LOOP bins[i % 2] += 1 + a[i];
  EXPECT(sum == N && bins[0] == N / 2 && bins[1] == N / 2);
  puts("ok");
}
