// A library that notes in a file each time that it is set up or taken down. It has no use for OpenMP.
// flags: -Wl,--as-needed,-init,start,-fini,stop
#include <stdio.h>

void note(const char *word) {
  FILE *journal = fopen("journal", "a");
  fputs(word, journal);
  fclose(journal);
}

void start(void) { remove("journal"), note("start "); }
void stop(void) { note("stop "); }
__attribute__((constructor)) static void construct(void) { note("linked "); }

/* Too much for the loader's spare room, which is all that there is beside an audit library. */
__attribute__((tls_model("initial-exec"))) __thread char scratch[16 << 10];
char *own_scratch(void) { return scratch; }
