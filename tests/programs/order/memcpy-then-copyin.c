// A queued kernel copies in what `acc_memcpy_from_device_async` has fetched on its queue.
// flags: -O1
#include <openacc.h>
#include <stdio.h>

static void keep_busy(int queue) {
#pragma acc parallel num_gangs(1) async(queue)
  for (volatile int k = 0; k < 1000000; k++) {}
}

int main(void) {
  int seven[64], staged[64] = {0}, out[64];
  for (int i = 0; i < 64; i++) seven[i] = 7;
  void *device = acc_malloc(sizeof seven);
  acc_memcpy_to_device(device, seven, sizeof seven);
  keep_busy(1);
  acc_memcpy_from_device_async(staged, device, sizeof staged, 1);
#pragma acc parallel loop copyin(staged) copyout(out) async(1)
  for (int i = 0; i < 64; i++) out[i] = staged[i];
#pragma acc wait
  printf("%d\n", out[63]);
  return out[63] != 7;
}
