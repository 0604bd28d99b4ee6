// A time loop uses its step number as the queue. It needs no more threads, streams or memory late than early.
#include "check.h"
#include <malloc.h>
#include <openacc.h>

static size_t in_use_after(int first, int count) {
  for (int queue = first; queue < first + count; queue++) {
    int x = queue;
#pragma acc parallel num_gangs(1) copy(x) async(queue)
    x++;
#pragma acc wait
    CHECK(x == queue + 1 && acc_async_test(queue));
  }
  return mallinfo2().uordblks;
}

int main(void) {
  size_t early = in_use_after(0, 500), late = in_use_after(500, 5000);
  CHECK(late < early + 100000);
}
