// expect: race
// Teams have no barrier, so the second loop may start before the first has ended everywhere.
// says: teams cannot wait for each other
#include <cstdio>
#include <cstring>

int main() {
  constexpr int n = 64;
  double rows[n][40] = {}, first[n], ones[40];
  for (double &one : ones) one = 1;
  unsigned long bytes = sizeof ones;
#ifdef FIXED
#pragma omp target teams map(to: rows, ones) map(from: first) num_teams(1)
#else
#pragma omp target teams map(to: rows, ones) map(from: first)
#endif
  {
#pragma omp distribute
    for (int i = 0; i < n; i++)
      std::memcpy(rows[i], ones, bytes); // <- here
#pragma omp distribute
    for (int i = 0; i < n; i++) first[i] = rows[n - 1 - i][0];
  }
  std::printf("%g\n", first[n - 1]);
  return first[n - 1] != 1;
}
