#pragma omp begin declare target
struct Counter {
  int value;
  __attribute__((noipa)) Counter(int step) { value += step; }
};
#pragma omp end declare target

struct Shape {
  virtual int sides();
};
Shape *make_shape();
