// Combined loops that are filled, over members, pointers and templates.
#include <cstdio>
#include <vector>

template <class T> struct Field {
  T *values;
  long size;

  T dot(T factor) const {
    T sum = 0, *own = values;
#pragma omp target teams distribute parallel for reduction(+ : sum) map(to : own[:size])
    for (long i = 0; i < size; i++) sum += factor * own[i];
    return sum;
  }

  void add(const T &more) {
    T *first = values;
#pragma omp target teams distribute parallel for map(first[:size])
    for (long i = 0; i < size; i++) first[i] += more;
  }
};

int main() {
  for (long n : {1, 100, 3000}) {
    std::vector<float> values(n, 1);
    Field<float> field{values.data(), n};
    field.add(2);
    if (field.dot(2) != 6 * n) return 1;
  }
  std::puts("ok");
}
