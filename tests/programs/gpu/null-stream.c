// `async` work is on a stream when its directive returns, so CUDA's null stream and `cudaDeviceSynchronize` wait for it.
// flags: -O1
// devices: ptx cuda
#include <dlfcn.h>
#include <openacc.h>
#include <stdio.h>
#define CU(name) ((int (*)(void *, void *, size_t, void *)) dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name))

int main(void) {
  int *d = acc_malloc(sizeof *d), stale[2] = {0, 0};
  void *stream = acc_get_cuda_stream(1); /* null: the queue has not been used */
  for (int round = 1; round <= 40; round++) {
    int seen = 0, way = round > 20;
#pragma acc parallel num_gangs(1) async(1) deviceptr(d)
    *d = round;
    if (way)
      CU("cuCtxSynchronize")(0, 0, 0, 0); /* cudaDeviceSynchronize */
    CU("cuMemcpyDtoHAsync_v2")(&seen, d, sizeof seen, stream);
    CU("cuStreamSynchronize")(stream, 0, 0, 0);
    stale[way] += seen != round;
#pragma acc wait
  }
  printf("on the queue's stream: %d of 20 rounds stale\nafter cuCtxSynchronize: %d of 20 rounds stale\n", stale[0], stale[1]);
  return stale[0] || stale[1];
}
