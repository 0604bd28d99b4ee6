// The constructors and destructors of the program's libraries run once, in the host.
// devices: twin
// library: parts/journal.c linked
// library: parts/late.cpp
#include "check.h"
#include <dlfcn.h>

void note(const char *word);

int main(void) {
  note("main ");
#pragma omp target
  {}
  for (int round = 0; round < 2; round++) {
    void *library = dlopen("./late.so", RTLD_NOW);
    CHECK(library);
    int (*level_on_device)(void) = dlsym(library, "level_on_device");
    CHECK(level_on_device() == 7 && dlclose(library) == 0);
  }
#pragma omp target
  {}
  char text[256] = "";
  CHECK(fgets(text, sizeof text, fopen("journal", "r")));
  CHECK(strcmp(text, "start linked main opened closed opened closed ") == 0);
}
