// Under `unified_shared_memory` the host reads what a kernel has written to memory from `omp_target_alloc`.
// flags: -O1
// devices: ptx
#include <omp.h>
#include <stdio.h>

#pragma omp requires unified_shared_memory

int main(void)
{
    int device = omp_get_default_device(), on_device = 0, sum = 0;
    int *digits = omp_target_alloc(10 * sizeof *digits, device);

#pragma omp target is_device_ptr(digits) map(from: on_device)
    {
        on_device = !omp_is_initial_device();
        for (int i = 0; i < 10; i++)
            digits[i] = i;
    }
    for (int i = 0; i < 10; i++)
        sum += digits[i];
    omp_target_free(digits, device);

    printf("device %d, sum %d\n", on_device, sum);
    return !on_device || sum != 45;
}
