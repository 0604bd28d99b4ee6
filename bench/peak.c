/* Prints the first card's peak memory bandwidth in GB/s, from its memory's clock and width. */
#include <dlfcn.h>
#include <stdio.h>

enum { MEMORY_CLOCK_KHZ = 36, MEMORY_BUS_BITS = 37 };

int main(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (!driver) return fprintf(stderr, "%s\n", dlerror()), 1;
  int (*start)(unsigned) = dlsym(driver, "cuInit"), (*get)(int *, int, int) = dlsym(driver, "cuDeviceGetAttribute");
  int khz = 0, bits = 0;
  if (start(0) || get(&khz, MEMORY_CLOCK_KHZ, 0) || get(&bits, MEMORY_BUS_BITS, 0) || !khz || !bits)
    return fputs("the driver does not give the memory's clock and width\n", stderr), 1;
  /* Data moves on both edges of the clock. */
  printf("%f\n", 2.0 * khz * bits / 8 / 1e6);
}
