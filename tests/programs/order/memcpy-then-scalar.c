// A queued reduction starts from a scalar that `acc_memcpy_from_device_async` has fetched on the queue that it waits for.
// flags: -O1
#include <openacc.h>
#include <stdio.h>

static void keep_busy(int queue) {
#pragma acc parallel num_gangs(1) async(queue)
  for (volatile int k = 0; k < 1000000; k++) {}
}

int main(void) {
  long hundred = 100, sum = 0;
  void *device = acc_malloc(sizeof sum);
  acc_memcpy_to_device(device, &hundred, sizeof sum);
  keep_busy(1);
  acc_memcpy_from_device_async(&sum, device, sizeof sum, 1);
#pragma acc parallel loop reduction(+ : sum) copy(sum) async(2) wait(1)
  for (int i = 0; i < 10; i++) sum += 1;
#pragma acc wait
  printf("%ld\n", sum);
  return sum != 110;
}
