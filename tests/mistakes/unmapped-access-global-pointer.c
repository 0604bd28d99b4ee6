// expect: unmapped-access
// The data is mapped, but no clause names the pointer, so the device gets the host's address.
// says: pragma acc data copy
// says: `cells`
#include <stdio.h>
#include <stdlib.h>

enum { N = 100 };
static double *cells;

static void fill(void)
{
#ifdef FIXED
#pragma acc parallel loop present(cells[0:N])
#else
#pragma acc parallel loop default(present)
#endif
    for (int i = 0; i < N; i++)
        cells[i] = 7; // <- here
}

int main(void)
{
    cells = calloc(N, sizeof *cells);
#pragma acc data copy(cells[0:N])
    fill();
    printf("%g\n", cells[N - 1]);
    return cells[N - 1] != 7;
}
