// flags: -fno-lifetime-dse
#include "shape.h"

static Counter counter(4);
#pragma omp declare target enter(counter)

#pragma omp begin declare target indirect
int Shape::sides() { return counter.value; }
#pragma omp end declare target

Shape *make_shape() {
#pragma omp target
  ;
  return new Shape;
}
