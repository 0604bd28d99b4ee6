// A program that requires unified shared memory gets a card that has it, or else the host.
// devices: ptx
// run: -- device
// quiet
// run: FERRY_DEVICE=cuda FERRY_PTX_SHARED_MEMORY=1 -- device
// quiet
// run: FERRY_DEVICE=cuda -- host
// prints: a card cannot reach all of the host's memory
#pragma omp requires unified_shared_memory
#include "check.h"
#include <omp.h>

#pragma omp begin declare target indirect
struct Node {
  Node *next = nullptr;
  virtual int value() const { return omp_is_initial_device() ? 1 : 10; }
};
#pragma omp end declare target

int main(int, char **argv) {
  Node last, *volatile first = new Node, *list = first;
  list->next = &last;
  int sum = 0, *result = &sum;
#pragma omp target
  for (const Node *node = list; node; node = node->next) *result += node->value();
  CHECK(sum == (argv[1][0] == 'd' ? 20 : 2));
}
