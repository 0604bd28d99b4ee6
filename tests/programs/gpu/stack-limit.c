// Recursion must fit the thread's stack, 1 KB unless the user asks for more. Frames that a linker can count always fit.
// devices: ptx
// run: -- 2
// run: -- 100
// stops: raise GOMP_NVPTX_NATIVE_GPU_THREAD_STACK_SIZE
// run: GOMP_NVPTX_NATIVE_GPU_THREAD_STACK_SIZE=65536 -- 100
#include "check.h"

#pragma acc routine seq
__attribute__((noipa)) static int descend(int depth) {
  volatile char frame[256];
  frame[depth] = 1;
  return depth == 0 ? 0 : descend(depth - 1) + frame[depth];
}

int main(int argc, char **argv) {
  int depth = atoi(argv[1]), result;
#pragma acc serial copyout(result)
  {
    volatile char frame[20000];
    frame[depth] = 0;
    result = descend(depth) + frame[depth];
  }
  CHECK(result == depth);
}
