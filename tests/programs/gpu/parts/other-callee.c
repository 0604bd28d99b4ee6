// flags: -fno-openacc
#define START 200
#include "callee.h"
