// Says whether it has an audit library, and fails unless ferry is its runtime.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
#ifdef STARTS_ANOTHER
  if (system("true") != 0) return 2;
#endif
  puts(getenv("LD_AUDIT") ? "audited" : "plain");
  return dlsym(RTLD_DEFAULT, "FERRY_describe_devices") == NULL;
}
