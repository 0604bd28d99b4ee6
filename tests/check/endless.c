// Reads a stale value, and goes on as a solver that never converges would.
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    int residual = 5;
#pragma omp target map(to: residual)
    residual = 0;
    if (residual != 0)
        usleep(100000);
    puts("still running");
}
