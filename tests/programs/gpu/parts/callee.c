// flags: -fno-openacc
#define START 100
#include "callee.h"
