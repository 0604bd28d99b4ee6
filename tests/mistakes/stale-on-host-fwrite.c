// expect: stale-on-host
// A field of 8 MB is saved without an update, and the device has changed only its middle.
#include <stdio.h>
#include <stdlib.h>
#define N 1000000

int main(void)
{
    double *heat = calloc(N, sizeof *heat), saved = 0;
    FILE *file = tmpfile();
#pragma omp target enter data map(to: heat[0:N])
#pragma omp target teams distribute parallel for
    for (int i = N / 3; i < N / 2; i++)
        heat[i] += 1;

#ifdef FIXED
#pragma omp target update from(heat[0:N])
#endif
    fwrite(heat, sizeof *heat, N, file); // <- here
#pragma omp target exit data map(delete: heat[0:N])

    fseek(file, N / 3 * sizeof *heat, SEEK_SET);
    int read = fread(&saved, sizeof saved, 1, file);
    printf("saved %g\n", saved);
    free(heat);
    return read != 1 || saved != 1;
}
