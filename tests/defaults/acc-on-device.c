// `acc_get_device_type` and `acc_on_device` must agree.
// build: -O2 -g -fopenacc -foffload=nvptx-none -foffload-options=-lm
// stops: `acc_on_device` at acc-on-device.c:
#include <openacc.h>
#include <stdio.h>

int main(void) {
  int on_host = -1;
#pragma acc parallel num_gangs(1) copyout(on_host)
  on_host = acc_on_device(acc_device_host);
  int is_host = acc_get_device_type() == acc_device_host;
  printf("the device is the host: %d, the region ran on the host: %d\n", is_host, on_host);
  return on_host != is_host;
}
