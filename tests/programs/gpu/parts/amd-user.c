/* Copies to the device, or with an argument asks it for an interop object. */
#include <omp.h>
#include <stdio.h>

int main(int argc, char **argv) {
  static int data[100];
  if (argc == 1) {
#pragma omp target enter data map(to : data)
    printf("%d devices\n", omp_get_num_devices());
    return 0;
  }
#if __GNUC__ >= 15
  omp_interop_t object;
  omp_interop_rc_t code;
#pragma omp interop init(prefer_type("hsa"), targetsync : object)
  omp_get_interop_int(object, omp_ipr_platform, &code);
  printf("(%d, %s, %s, %s, %d) ", (int)omp_get_interop_int(object, omp_ipr_fr_id, NULL),
         omp_get_interop_str(object, omp_ipr_vendor_name, NULL), (char *)omp_get_interop_ptr(object, omp_ipr_targetsync, NULL),
         omp_get_interop_type_desc(object, omp_ipr_targetsync), code);
#pragma omp interop use(object)
#pragma omp interop destroy(object)
#endif
}
