// Images that share a module each construct their own objects, once, and virtual calls cross between them.
// flags: -fno-lifetime-dse
// devices: ptx cuda
// library: parts/shape.cpp linked
#include "check.h"
#include "parts/shape.h"

static Counter counter(3);
#pragma omp declare target enter(counter)

int own() { return counter.value; }
#pragma omp declare target enter(own) indirect

int main() {
  int (*volatile chosen)() = own;
  int (*function)() = chosen, seen[2];
  Shape *shape = make_shape();
#pragma omp target map(to : shape[:1]) map(from : seen)
  seen[0] = function(), seen[1] = shape->sides();
  CHECK(seen[0] == 3 && seen[1] == 4);
}
