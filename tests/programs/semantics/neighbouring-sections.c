// Sections of one construct that continue one another on the host do so on the device, and still leave one by one.
#include "check.h"
#include <openacc.h>

enum { HALF = 100000 };
static int whole[2 * HALF];

/* GCC may pass the clauses in either order, and libgomp lays them out in that order. */
static int enter(int *first, int *second) {
#pragma acc enter data copyin(first[:HALF], second[:HALF])
  return (int *)acc_deviceptr(whole) + HALF == acc_deviceptr(whole + HALF);
}

int main(void) {
  if (!enter(whole, whole + HALF)) {
    acc_delete(whole, sizeof whole / 2), acc_delete(whole + HALF, sizeof whole / 2);
    CHECK(enter(whole + HALF, whole));
  }
  int *on_device = acc_deviceptr(whole);
#pragma acc parallel loop deviceptr(on_device)
  for (int i = 0; i < 2 * HALF; i++) on_device[i] = i;
  acc_copyout(whole, sizeof whole / 2);
  CHECK(!acc_is_present(whole, 1) && acc_is_present(whole + HALF, 1) && whole[HALF] == 0);
  acc_copyout(whole + HALF, sizeof whole / 2);
  for (int i = 0; i < 2 * HALF; i++) CHECK(whole[i] == i);
}
