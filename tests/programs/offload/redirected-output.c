// A region prints to the standard output that the program has when it runs, not the one that it started with.
#include "check.h"
#include <unistd.h>

int main(void) {
  char text[16] = "";
#pragma omp target
  {}
  CHECK(dup2(fileno(tmpfile()), 1) == 1);
  printf("a");
#pragma omp target
  printf("%c", 'b');
  printf("c");
  fflush(stdout);
  CHECK(pread(1, text, sizeof text - 1, 0) == 3 && strcmp(text, "abc") == 0);
}
