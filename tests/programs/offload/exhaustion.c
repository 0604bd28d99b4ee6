// run: FERRY_DEVICE_MEMORY=4M
// run: FERRY_DEVICE_MEMORY="4 MB" -- mapping_too_much
// stops: is out of memory: there is no room for 3145728 bytes
// stops: earlier items take 3145728 bytes more
// stops: FERRY_DEVICE_MEMORY
// run: -- negative_length
// stops: is its length negative?
#include "check.h"
#include <omp.h>
#include <openacc.h>

enum { MB = 1 << 20 };
static char first[3 * MB + 1], second[3 * MB + 1];

static void routines_give_null_and_leave_the_map_intact(void) {
  CHECK(acc_get_property(0, acc_device_not_host, acc_property_memory) == 4 * MB);
  first[0] = 1;
#pragma omp target data map(to : first)
  {
    CHECK(omp_target_alloc(2 * MB, 0) == NULL && acc_malloc(2 * MB) == NULL && omp_target_alloc(-1, 0) == NULL);
#pragma omp target map(always, from : first[0:1])
    first[0]++;
  }
  CHECK(first[0] == 2);
  void *block = omp_target_alloc(2 * MB, 0);
  CHECK(block);
  omp_target_free(block, 0);
}

static void mapping_too_much(void) {
#pragma omp target enter data map(alloc : first[:3 * MB], second[:3 * MB])
}

static void negative_length(void) {
  volatile long length = -8;
  char *start = first;
#pragma omp target enter data map(to : start[0:length])
}

int main(int argc, char **argv) {
  CASE(routines_give_null_and_leave_the_map_intact);
  NAMED_CASE(mapping_too_much);
  NAMED_CASE(negative_length);
}
