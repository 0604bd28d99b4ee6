// `omp_target_memcpy_rect` moves the same elements as loops do, in each direction and with one to four dimensions.
#include "check.h"
#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 4, LONGEST = 6, ELEMENTS = LONGEST * LONGEST * LONGEST * LONGEST, BYTES = ELEMENTS * sizeof(short) };

static size_t place(int rank, const size_t *index, const size_t *offsets, const size_t *dimensions) {
  size_t at = 0;
  for (int axis = 0; axis < rank; axis++) at = at * dimensions[axis] + offsets[axis] + index[axis];
  return at;
}

int main(void) {
  static short source[ELEMENTS], expected[ELEMENTS], result[ELEMENTS];
  int devices[2] = {omp_get_initial_device(), omp_get_default_device()}, host = devices[0];
  for (int i = 0; i < ELEMENTS; i++) source[i] = i + 1;
  for (int round = 0; round < 400; round++) {
    int rank = 1 + round / 4 % MOST, to_device = devices[round % 2], from_device = devices[round / 2 % 2];
    size_t volume[MOST], offsets[2][MOST], dimensions[2][MOST], index[MOST], count = 1;
    for (int axis = 0; axis < rank; axis++) {
      count *= volume[axis] = 1 + rand() % 4;
      for (int side = 0; side < 2; side++) {
        offsets[side][axis] = rand() % 2;
        dimensions[side][axis] = volume[axis] + offsets[side][axis] + rand() % 2;
      }
    }
    memset(expected, 0, BYTES);
    for (size_t element = 0; element < count; element++) {
      for (size_t axis = rank, rest = element; axis-- > 0; rest /= volume[axis]) index[axis] = rest % volume[axis];
      expected[place(rank, index, offsets[0], dimensions[0])] = source[place(rank, index, offsets[1], dimensions[1])];
    }
    void *to = omp_target_alloc(BYTES, to_device), *from = omp_target_alloc(BYTES, from_device);
    CHECK(omp_target_memcpy(to, memset(result, 0, BYTES), BYTES, 0, 0, to_device, host) == 0);
    CHECK(omp_target_memcpy(from, source, BYTES, 0, 0, from_device, host) == 0);
    CHECK(omp_target_memcpy_rect(to, from, sizeof(short), rank, volume, offsets[0], offsets[1], dimensions[0],
                                 dimensions[1], to_device, from_device) == 0);
    CHECK(omp_target_memcpy(result, to, BYTES, 0, 0, host, to_device) == 0);
    CHECK(memcmp(result, expected, BYTES) == 0);
    omp_target_free(to, to_device), omp_target_free(from, from_device);
  }
}
