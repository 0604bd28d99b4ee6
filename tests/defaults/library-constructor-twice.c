// A library that the program is linked to opens a file in its constructor.
// build: -O2 -g -fopenmp -foffload=disable
#include <stdio.h>
#include <string.h>

#ifdef LIBRARY
FILE *journal;
__attribute__((constructor)) static void open_journal(void) { journal = fopen("journal.txt", "w+"); }
#else
extern FILE *journal;

int main(void) {
  char text[16] = "";
  fputs("before", journal);
  fflush(journal);
#pragma omp target
  {}
  rewind(journal);
  fgets(text, sizeof text, journal);
  remove("journal.txt");
  printf("the journal has \"%s\"\n", text);
  return strcmp(text, "before") != 0;
}
#endif
