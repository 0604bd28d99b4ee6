// expect: leak
// A function returns with its local array mapped, and the array of the next function lands on part of that address.
#include <stdio.h>

static double first(void)
{
    double weight[512], sum = 0;
    for (int i = 0; i < 512; i++)
        weight[i] = 1;
#pragma omp target enter data map(to: weight) // <- here
#pragma omp target map(tofrom: sum)
    for (int i = 0; i < 512; i++)
        sum += weight[i];
#ifdef FIXED
#pragma omp target exit data map(release: weight)
#endif
    return sum;
}

static double second(void)
{
    double mass[1024], sum = 0;
    for (int i = 0; i < 1024; i++)
        mass[i] = 2;
#pragma omp target map(to: mass) map(tofrom: sum)
    for (int i = 0; i < 1024; i++)
        sum += mass[i];
    return sum;
}

int main(void)
{
    double a = first(), b = second();
    printf("%g %g\n", a, b);
    return a != 512 || b != 2048;
}
