// expect: crash
// The host follows a null pointer once the region has ended.
#include <stdio.h>

int main(int argc, char **argv)
{
    int count = 0;
#pragma omp target map(tofrom: count)
    count++;
#ifdef FIXED
    int *volatile result = &count;
#else
    int *volatile result = NULL;
#endif
    printf("%d\n", *result); // <- here
    return count != 1;
}
