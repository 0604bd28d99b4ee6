// A download has arrived when its `async` directive returns, so a routine on another queue may send it on.
// flags: -O1
#include <openacc.h>
#include <stdio.h>

static void keep_busy(int queue) {
#pragma acc parallel num_gangs(1) async(queue)
  for (volatile int k = 0; k < 1000000; k++) {}
}

int main(void) {
  int a[64] = {0}, back[64];
  void *device = acc_malloc(sizeof a);
  keep_busy(1);
#pragma acc parallel loop copyout(a) async(1)
  for (int i = 0; i < 64; i++) a[i] = 7;
  acc_memcpy_to_device_async(device, a, sizeof a, 2);
#pragma acc wait
  acc_memcpy_from_device(back, device, sizeof back);
  printf("%d\n", back[63]);
  return back[63] != 7;
}
