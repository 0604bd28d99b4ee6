// OpenACC's frames lie on the GPU's own stack, which has 1 KB unless the variable gives it more.
// devices: ptx
// run: -- 2
// run: -- 200
// stops: raise GOMP_NVPTX_NATIVE_GPU_THREAD_STACK_SIZE
// run: GOMP_NVPTX_NATIVE_GPU_THREAD_STACK_SIZE=65536 -- 200
#include <stdlib.h>

#pragma acc routine seq
__attribute__((noipa)) static int descend(int depth) {
  volatile int frame[16] = {depth};
  return depth == 0 ? 0 : descend(depth - 1) + (frame[0] == depth);
}

int main(int argc, char **argv) {
  int depth = atoi(argv[1]), reached = -1;
#pragma acc serial copyout(reached)
  reached = descend(depth);
  return reached != depth;
}
