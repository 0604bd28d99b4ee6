/* Teams side by side, with every variable in the frame. */
// flags: -O0 -lm
// run: OMP_NUM_THREADS_ALL=4
#include "parts/leagues.h"
