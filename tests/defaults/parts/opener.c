// Opens each library that it is given, and calls its `main`.
#include <dlfcn.h>

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) ((int (*)(void))dlsym(dlopen(argv[i], RTLD_NOW), "main"))();
}
