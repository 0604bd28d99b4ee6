// The child of a fork cannot start the driver. Its regions run on the host, also where GCC's plugin is installed.
// devices: ptx plugin
// run:
// run: FERRY_DEVICE=
#include "check.h"
#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
  int status = 1;
  CHECK(omp_get_num_devices() == 1);
  if (fork() == 0) {
#pragma omp target map(from : status)
    status = !omp_is_initial_device();
    _exit(status);
  }
  CHECK(wait(&status) > 0 && status == 0);
}
