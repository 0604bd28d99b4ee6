// A `target nowait` region inside `target data`, with no `taskwait` before the end of the data region.
// build: -O2 -g -fopenmp -foffload=nvptx-none -foffload-options=-lm
#include "../programs/order/nowait-inside-data.c"
