#include "check.h"
#include <sys/wait.h>

int main(void) {
  int x = 0;
#pragma omp target map(tofrom : x)
  x++;
  CHECK(wait(NULL) < 0);
#pragma omp target map(tofrom : x)
  x++;
  CHECK(x == 2);
}
