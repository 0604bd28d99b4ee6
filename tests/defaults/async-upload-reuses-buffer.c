// The host refills a small buffer as soon as `update device async` has returned.
// build: -O1 -g -fopenacc -foffload=nvptx-none -foffload-options=-lm
#include "../programs/order/upload-reuses-buffer.c"
