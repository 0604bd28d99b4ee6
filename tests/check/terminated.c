// Runs 100 regions, and ends as it would at a time limit.
#include <signal.h>

int main(void)
{
    int count = 0;
    for (int i = 0; i < 100; i++) {
#pragma omp target map(tofrom: count)
        count++;
    }
    raise(SIGTERM);
}
