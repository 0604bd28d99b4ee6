/* Teams side by side on the twin. */
// flags: -lm
// run: OMP_NUM_THREADS_ALL=4
// devices: twin
#include "host/parts/leagues.h"
