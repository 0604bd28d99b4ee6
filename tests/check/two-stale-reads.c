#include <stdio.h>
int a[100];
int main(void) {
#pragma omp target map(to : a)
  for (int i = 0; i < 100; i++) a[i] = i;
  printf("%d\n", a[5]);
  printf("%d\n", a[50]);
}
