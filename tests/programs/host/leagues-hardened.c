/* Teams side by side, with the flags that distributions add. */
// flags: -O3 -fPIC -fno-plt -fstack-protector-all -fcf-protection -fstack-clash-protection -lm
// run: OMP_NUM_THREADS_ALL=4
#include "parts/leagues.h"
