// Device code may compute any address near its own variables, although the host's lie between them.
// flags: -fno-toplevel-reorder
// devices: twin
// quiet
#include "check.h"
#include <errno.h>

long below = 1, first[64] = {1}, between = 2, second[64] = {1}, above = 3;
char text[5] = "text", next = 1;
#pragma omp declare target to(first, second, text)

__attribute__((noipa)) static long sum(const long *begin, const long *end) {
  static long calls;
  long all = 0;
#pragma omp critical(counting)
  calls++;
  while (begin != end) all += *--end;
  return all;
}

// The C library's variables are the twin's own.
static void print(void) { errno = fputs(text, stdout); }

int main(void) {
  long all = 0;
#pragma omp target parallel for reduction(+ : all)
  for (int i = 0; i < 1000; i++) all += sum(first, first + 64) + sum(second, second + 64) + strlen(text);
#pragma omp target
  print();
  CHECK(all == 6000 && below + between + above + next == 7);
}
