/* Only the low byte of a `bool` argument counts. At -Os, GCC leaves the rest of the register as it was. */
// run: OMP_CANCELLATION=true
#include "host.h"

typedef unsigned long long ull;
enum { FALSE = 0x5a00, CANCEL_PARALLEL = 1 };

/* With whole registers in the place of each `bool`. */
_Bool teams4(unsigned, unsigned, unsigned, int) __asm__("GOMP_teams4");
_Bool cancel(int, int) __asm__("GOMP_cancel");
_Bool begin_loop(int, ull, ull, ull, ull, ull *, ull *) __asm__("GOMP_loop_ull_dynamic_start");
void end_loop(void) __asm__("GOMP_loop_end_nowait");
void task(void (*)(void *), void *, void *, long, long, int, unsigned, void **, int, void *) __asm__("GOMP_task");

static long ran;
static void run(void *data) { add(&ran, 1); }

int main(void) {
  CHECK(teams4(1, 1, 0, 1) && !teams4(1, 1, 0, FALSE));
#pragma omp parallel num_threads(1)
  {
    ull first, end;
    CHECK(!cancel(CANCEL_PARALLEL, FALSE));
    CHECK(begin_loop(FALSE, 9, 0, -1, 1, &first, &end) && first == 9 && end == 8);
    end_loop();
    task(run, NULL, NULL, 0, 1, FALSE, 0, NULL, 0, NULL);
    CHECK(ran == 1);
  }
}
