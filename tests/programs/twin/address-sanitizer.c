// Under a sanitizer too, a program can wait until it has no child left.
// devices: twin
// flags: -fsanitize=address
// run:
// quiet
#include "parts/wait-for-all.h"
