// Threads index a global array that is not `declare target`, and that lies among variables which are.
// build: -O2 -g -fopenmp -foffload=disable
// stops: `weights`, which is not `declare target`
// unlinked: weights
int before[3], weights[4], after[5];
#pragma omp declare target to(before, after)

__attribute__((noipa)) static int weigh(int i) { return before[i % 3] + weights[i % 4] + after[i % 5]; }

int main(void) {
  int sum = 0;
  weights[3] = 1;
#pragma omp target parallel for reduction(+ : sum)
  for (int i = 0; i < 400; i++) sum += weigh(i);
  return sum != 100;
}
