/* Teams side by side, in small code that is not position independent. */
// flags: -Os -fno-pie -no-pie -lm
// run: OMP_NUM_THREADS_ALL=4
#include "parts/leagues.h"
