/* Stands in for GCC's GCN plugin, and for the HSA runtime under it. Its memory is the host's, and it runs no kernels.
   It reports failures as the real one does, at the step that FAILS names. */
#include <omp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void GOMP_PLUGIN_error(const char *format, ...);

static bool fails(const char *step) { return getenv("FAILS") && strcmp(getenv("FAILS"), step) == 0; }

int hsa_init(void) { return fails("start") ? 0x1008 : 0; }

unsigned GOMP_OFFLOAD_version(void) { return 3; }
const char *GOMP_OFFLOAD_get_name(void) { return "gcn"; }

int GOMP_OFFLOAD_get_num_devices(unsigned required) {
  if (hsa_init() == 0 && !fails("listing")) return 1;
  GOMP_PLUGIN_error("devices could not be enumerated");
  exit(1);
}

static bool copy(void *to, const void *from, size_t len) {
  if (fails("copy") && len > 1) GOMP_PLUGIN_error("memory copy failed");
  else memcpy(to, from, len);
  return true;
}

bool GOMP_OFFLOAD_init_device(int device) { return true; }
void *GOMP_OFFLOAD_alloc(int device, size_t len) { return aligned_alloc(256, (len + 255) & -256); }
bool GOMP_OFFLOAD_free(int device, void *block) { return free(block), true; }
bool GOMP_OFFLOAD_host2dev(int device, void *to, const void *from, size_t len) { return copy(to, from, len); }
bool GOMP_OFFLOAD_dev2host(int device, void *to, const void *from, size_t len) { return copy(to, from, len); }
bool GOMP_OFFLOAD_dev2dev(int device, void *to, const void *from, size_t len) { return copy(to, from, len); }
void *GOMP_OFFLOAD_openacc_create_thread_data(int device) { return NULL; }
size_t GOMP_OFFLOAD_openacc_get_property(int device, int property) { return 0; }

#define NOT_REACHED(name) void GOMP_OFFLOAD_##name(void) { abort(); }
NOT_REACHED(load_image) NOT_REACHED(unload_image) NOT_REACHED(run) NOT_REACHED(openacc_exec)
NOT_REACHED(openacc_async_construct) NOT_REACHED(openacc_async_test) NOT_REACHED(openacc_async_synchronize)
NOT_REACHED(openacc_async_host2dev) NOT_REACHED(openacc_async_dev2host)

#if __GNUC__ >= 15
struct object { void *stream, *device_data; int runtime, device; };

void GOMP_OFFLOAD_interop(struct object *object, int device, int action, bool wants_stream, const char *preferences) {
  printf("%s ", (const char *[]){"init", "use", "destroy"}[action]);
  if (action == 0) object->runtime = preferences ? preferences[1] : omp_ifr_hip, object->stream = wants_stream ? "a queue" : NULL;
}

intptr_t GOMP_OFFLOAD_get_interop_int(struct object *object, int property, int *code) {
  *code = property == omp_ipr_fr_id         ? omp_irc_success
          : property == omp_ipr_vendor_name ? omp_irc_type_str
          : property == omp_ipr_targetsync  ? omp_irc_type_ptr
                                            : omp_irc_no_value;
  return object->runtime;
}

void *GOMP_OFFLOAD_get_interop_ptr(struct object *object, int property, int *code) { return *code = 0, object->stream; }
const char *GOMP_OFFLOAD_get_interop_str(struct object *object, int property, int *code) { return *code = 0, "amd"; }
const char *GOMP_OFFLOAD_get_interop_type_desc(struct object *object, int property) { return "hsa_queue_t *"; }
#endif
