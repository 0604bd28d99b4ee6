// 1100 queues each wait for the one before, so one kernel runs at a time.
// build: -O1 -g -fopenacc -foffload=nvptx-none -foffload-options=-lm
#include "../programs/order/chain-of-queues.c"
