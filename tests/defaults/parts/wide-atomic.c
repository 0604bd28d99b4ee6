#pragma omp declare target
static __int128 wide = 7;

int exchanged(void) {
  __int128 seen = 0;
  __atomic_compare_exchange_n(&wide, &seen, 1, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return seen;
}
#pragma omp end declare target
