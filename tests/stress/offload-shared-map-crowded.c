// The same with many host threads.
// devices: twin
// run: OMP_NUM_THREADS=32
// run: OMP_NUM_THREADS=256
#include "offload-shared-map.c"
