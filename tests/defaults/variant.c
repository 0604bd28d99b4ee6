// A region calls, through another function, one that has a variant for devices.
// build: -O2 -g -fopenmp -foffload=disable
// stops: `declare variant` at variant.c:7
#include <omp.h>

static int on_device(void) { return 1; }
#pragma omp declare variant(on_device) match(device = {kind(nohost)})
static int where(void) { return 0; }

static int ask(void) { return where(); }

int main(void) {
  int seen = -1;
#pragma omp target map(from : seen)
  seen = ask();
  return seen != (omp_get_num_devices() > 0);
}
