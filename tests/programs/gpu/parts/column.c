/* Sends one column of a tall array to the device. */
#include <omp.h>
#include <stddef.h>

enum { ROWS = 1000, COLUMNS = 8 };

int main(void) {
  static double field[ROWS][COLUMNS];
  size_t volume[2] = {ROWS, 1}, offsets[2] = {0, 3}, dimensions[2] = {ROWS, COLUMNS};
#pragma omp target
  {}
  return omp_target_memcpy_rect(omp_target_alloc(sizeof field, 0), field, sizeof(double), 2, volume, offsets, offsets,
                                dimensions, dimensions, 0, omp_get_initial_device());
}
