/* The section by which nvcc's objects register their kernels. */
__attribute__((used, section(".nvFatBinSegment"))) static const int wrapper[6] = {1};
