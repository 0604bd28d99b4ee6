// The same with many host threads. On ptx, that many kernels that spin would take minutes.
// flags: -fno-openacc
// devices: twin
// run: OMP_NUM_THREADS=32
// run: OMP_NUM_THREADS=256
#include "offload-reverse.c"
