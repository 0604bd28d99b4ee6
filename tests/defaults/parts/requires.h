#pragma omp requires unified_shared_memory
