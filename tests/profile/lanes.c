// Kernels whose use of a warp's lanes and of memory sectors is known. The argument picks one.
#include <stdlib.h>
#include <string.h>

enum { N = 1 << 16, STRIDE = 4 };

int main(int argc, char **argv) {
  double *a = aligned_alloc(256, N * sizeof *a), *b = aligned_alloc(256, STRIDE * N * sizeof *b);
  for (long i = 0; i < STRIDE * N; i++) b[i] = 1;
  if (!strcmp(argv[1], "dense")) {
#pragma omp target teams distribute parallel for simd num_teams(2) map(from : a[:N]) map(to : b[:N])
#pragma acc parallel loop gang vector num_gangs(2) copyout(a[:N]) copyin(b[:N])
    for (long i = 0; i < N; i++)
      a[i] = 2 * b[i];
  } else if (!strcmp(argv[1], "strided")) {
#pragma omp target teams distribute parallel for simd num_teams(2) map(from : a[:N]) map(to : b[:STRIDE * N])
#pragma acc parallel loop gang vector num_gangs(2) copyout(a[:N]) copyin(b[:STRIDE * N])
    for (long i = 0; i < N; i++)
      a[i] = 2 * b[STRIDE * i];
  } else {
#pragma omp target teams distribute parallel for num_teams(2) map(from : a[:N]) map(to : b[:N])
#pragma acc parallel loop gang num_gangs(2) vector_length(32) copyout(a[:N]) copyin(b[:N])
    for (long i = 0; i < N; i++)
      a[i] = 2 * b[i];
  }
  return a[N - 1] != 2;
}
