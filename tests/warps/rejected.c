// A function has the name that ferry gives to its copy of another, so the driver rejects the rewritten image.
#pragma omp declare target
__attribute__((noipa)) int twice(int i) { return 2 * i; }
int twice$lane0(int i) { return 0; }
#pragma omp end declare target

int main(void) {
  int a[100];
#pragma omp target teams distribute parallel for
  for (int i = 0; i < 100; i++) a[i] = twice(i);
  return a[99] != 198;
}
