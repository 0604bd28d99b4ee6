// Heat flow around a ring of MPI ranks, each with a strip of the plate on its own device.
//
// After every step the ranks exchange their strips' edge rows straight from device memory, as with a GPU-aware MPI.
// The plate starts as one Fourier mode, which the stencil only scales, so the exact result is known.
//
// build: mpicc -O2 -fopenmp $(ferry flags) halo.c -o halo -lm
// usage: mpirun -n 4 ferry run ./halo [COLUMNS]

#include <math.h>
#include <mpi.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 16, STEPS = 50 };
static const double RATE = 0.2;

// Rows 1 to ROWS are the rank's own. Rows 0 and ROWS + 1 are copies of its neighbours' edges.
static void exchange_halos(double *u, int columns, int above, int below)
{
    MPI_Request requests[4];
#pragma omp target data use_device_ptr(u)
    {
        MPI_Irecv(u, columns, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(u + (ROWS + 1) * columns, columns, MPI_DOUBLE, below, 1, MPI_COMM_WORLD, &requests[1]);
        MPI_Isend(u + ROWS * columns, columns, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &requests[2]);
        MPI_Isend(u + columns, columns, MPI_DOUBLE, above, 1, MPI_COMM_WORLD, &requests[3]);
    }
    MPI_Status statuses[4];
    MPI_Waitall(4, requests, statuses);
}

static void step(const double *u, double *next, int columns)
{
#pragma omp target teams distribute parallel for collapse(2)
    for (int row = 1; row <= ROWS; row++)
        for (int column = 0; column < columns; column++) {
            const double *here = u + row * columns;
            double sides = here[(column + columns - 1) % columns] + here[(column + 1) % columns];
            double ends = here[column - columns] + here[column + columns];
            next[row * columns + column] = here[column] + RATE * (sides + ends - 4 * here[column]);
        }
}

static double mode(int row, int rows, int column, int columns)
{
    return sin(2 * M_PI * row / rows + 1) * cos(2 * M_PI * column / columns);
}

int main(int argc, char **argv)
{
    int rank, ranks, columns = argc > 1 ? atoi(argv[1]) : 4096;
    if (columns < 4 || columns > 10000000) {
        fputs("usage: halo [COLUMNS], with 4 to 10000000 columns\n", stderr);
        return 2;
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int above = (rank + ranks - 1) % ranks, below = (rank + 1) % ranks;
    int own = ROWS * columns, cells = own + 2 * columns;

    double *u = calloc(cells, sizeof *u), *half = calloc(cells, sizeof *half);
    if (!u || !half) MPI_Abort(MPI_COMM_WORLD, 2);
    for (int i = 0; i < own; i++)
        u[columns + i] = mode(rank * ROWS + i / columns, ranks * ROWS, i % columns, columns);

#pragma omp target data map(tofrom: u[0:cells]) map(alloc: half[0:cells])
    for (int done = 0; done < STEPS; done += 2) {
        exchange_halos(u, columns, above, below);
        step(u, half, columns);
        exchange_halos(half, columns, above, below);
        step(half, u, columns);
    }

    double loss = 4 * RATE * (pow(sin(M_PI / (ranks * ROWS)), 2) + pow(sin(M_PI / columns), 2));
    double scale = pow(1 - loss, STEPS), error = 0;
    for (int i = 0; i < own; i++)
        error += fabs(u[columns + i] - scale * mode(rank * ROWS + i / columns, ranks * ROWS, i % columns, columns)) / own;
    MPI_Allreduce(MPI_IN_PLACE, &error, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);

    int ok = error < 1e-12;
    printf("halo: rank %d of %d, on device %d\n", rank, ranks, omp_get_default_device());
    if (rank == 0) printf("halo: error %.1e\nhalo: %s\n", error, ok ? "ok" : "FAILED");
    free(half);
    free(u);
    MPI_Finalize();
    return ok ? 0 : 1;
}
