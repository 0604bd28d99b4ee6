// The lightest kernels, in which what a team costs counts most. Build with -DN and with -DSIMD=simd or -DSIMD=.
static double a[N], b[N], c[N];

int main(int argc, char **argv) {
  double sum = 0;
  long n = N - 1 + argc;
  for (long i = 0; i < N; i++) b[i] = 1, c[i] = 2;
#pragma omp target teams distribute parallel for SIMD
  for (long i = 0; i < n; i++) a[i] = b[i] + 3 * c[i];
#pragma omp target teams distribute parallel for SIMD reduction(+ : sum)
  for (int i = 0; i < n; i++) sum += a[i] * c[i];
  return sum != 14.0 * N;
}
