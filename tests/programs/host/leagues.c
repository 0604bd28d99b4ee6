/* Teams side by side. */
// flags: -lm
// run: OMP_NUM_THREADS_ALL=4
// run: OMP_NUM_THREADS=4 OMP_PROC_BIND=true OMP_WAIT_POLICY=passive
#include "parts/leagues.h"
