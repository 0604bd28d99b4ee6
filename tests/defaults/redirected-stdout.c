// The program redirects its standard output after its first region, and a later region prints.
// build: -O2 -g -fopenmp -foffload=nvptx-none -foffload-options=-lm
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(void) {
  char text[16] = "";
#pragma omp target
  {}
  FILE *log = tmpfile();
  dup2(fileno(log), 1);
  printf("a");
#pragma omp target
  printf("%c", 'b');
  printf("c");
  fflush(stdout);
  pread(1, text, sizeof text - 1, 0);
  fprintf(stderr, "the log has %s\n", text);
  return strcmp(text, "abc") != 0;
}
