// A library's function reads a global of that library which is not `declare target`.
// build: -O2 -g -fopenmp -foffload=disable
// stops: `scale`, which is not `declare target`
// unlinked: scaled
#ifdef LIBRARY
int scale = 1;
int scaled(int x) { return scale * x; }
#else
extern int scale;
int scaled(int x);

int main(void) {
  int seen = 0;
  scale = 7;
#pragma omp target map(from : seen)
  seen = scaled(1);
  return seen != 7;
}
#endif
