// expect: out-of-bounds
// Only half of the result is mapped.
// says: `y`: the device writes memory after a section of 200 bytes
#ifdef FIXED
#define LENGTH 100
#else
#define LENGTH 50
#endif

int main(void) {
  float y[100] = {0};
#pragma omp target teams distribute parallel for map(from: y[0:LENGTH]) // <- here
  for (int i = 0; i < 100; i++) y[i] = i;
  return y[99] != 99;
}
