/* The kernels of kernels.c in OpenCL, on the CPU device of PoCL. Build with -lOpenCL -lm. */
#include "kernels.h"
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

enum { PARTS = 1024 };

/* The reduction gives each work-item a block of its own, which is the form that suits a CPU. */
static const char *source =
    "#define KERNEL(name) kernel void name(global double *a, global double *b, global double *c, double s)\n"
    "KERNEL(triad) { long i = get_global_id(0); a[i] = b[i] + s * c[i]; }\n"
    "KERNEL(stencil) {\n"
    "  long j = get_global_id(0) + 1, at = (get_global_id(1) + 1) * SIDE + j;\n"
    "  a[at] = s * (b[at - SIDE] + b[at + SIDE] + b[at - 1] + b[at + 1]) + b[at];\n"
    "}\n"
    "KERNEL(nbody) {\n"
    "  int i = get_global_id(0);\n"
    "  double force = 0;\n"
    "  for (int j = 0; j < BODIES; j++) {\n"
    "    double dx = b[j] - b[i], dy = b[BODIES + j] - b[BODIES + i], dz = b[2 * BODIES + j] - b[2 * BODIES + i];\n"
    "    double square = dx * dx + dy * dy + dz * dz + 1;\n"
    "    force += c[j] * dx / (square * sqrt(square));\n"
    "  }\n"
    "  a[i] = s * force;\n"
    "}\n"
    "KERNEL(reduction) {\n"
    "  long part = get_global_id(0), size = (long)SIDE * SIDE / PARTS;\n"
    "  double sum = 0;\n"
    "  for (long i = part * size; i < (part + 1) * size; i++) sum += b[i] * c[i];\n"
    "  a[part] = sum;\n"
    "}\n";

static cl_command_queue queue;
static cl_kernel kernels[4];
static cl_mem buffers[3];

static double on_pocl(enum kernel kernel, double s, long probe) {
  static const size_t sizes[][2] = {{COUNT, 1}, {SIDE - 2, SIDE - 2}, {BODIES, 1}, {PARTS, 1}};
  /* Left to itself, PoCL makes a single group of a small range, which runs on one core. */
  static const size_t small_group[] = {64, 1};
  double values[PARTS], sum = 0;
  long count = kernel == REDUCTION ? PARTS : 1, first = kernel == REDUCTION ? 0 : probe;
  for (int i = 0; i < 3; i++) CHECK(!clSetKernelArg(kernels[kernel], i, sizeof *buffers, &buffers[i]));
  CHECK(!clSetKernelArg(kernels[kernel], 3, sizeof s, &s));
  const size_t *group = kernel == NBODY_KERNEL || kernel == REDUCTION ? small_group : NULL;
  CHECK(!clEnqueueNDRangeKernel(queue, kernels[kernel], 2, NULL, sizes[kernel], group, 0, NULL, NULL));
  CHECK(!clEnqueueReadBuffer(queue, buffers[0], CL_TRUE, first * sizeof s, count * sizeof s, values, 0, NULL, NULL));
  for (long i = 0; i < count; i++) sum += values[i];
  return sum;
}

static cl_device_id pocl_device(void) {
  cl_platform_id platforms[16];
  cl_uint count = 0;
  cl_device_id device;
  clGetPlatformIDs(16, platforms, &count);
  for (cl_uint i = 0; i < count && i < 16; i++) {
    char name[64] = "";
    clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL);
    if (strstr(name, "Portable") && !clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_CPU, 1, &device, NULL)) return device;
  }
  fprintf(stderr, "PoCL has no CPU device here; Debian's package is pocl-opencl-icd\n");
  exit(2);
}

int main(int argc, char **argv) {
  static const char *const names[] = {"triad", "stencil", "nbody", "reduction"};
  bench_begin(argc, argv);
  make_arrays();
  cl_device_id device = pocl_device();
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  char options[64];
  snprintf(options, sizeof options, "-DSIDE=%d -DBODIES=%d -DPARTS=%d", SIDE, BODIES, PARTS);
  CHECK(!clBuildProgram(program, 1, &device, options, NULL, NULL));
  CHECK(queue = clCreateCommandQueue(context, device, 0, NULL));
  for (int i = 0; i < 4; i++) CHECK(kernels[i] = clCreateKernel(program, names[i], NULL));
  double *arrays[] = {x, y, z};
  for (int i = 0; i < 3; i++)
    CHECK(buffers[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, COUNT * sizeof *x, arrays[i], NULL));
  kernel_rows("pocl_", on_pocl);
  return bench_end();
}
