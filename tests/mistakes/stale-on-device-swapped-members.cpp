// expect: stale-on-device
// Two objects swap their attached pointers on the host, and their copies on the device keep the old ones.
// says: enter data attach(
#include <cstdio>
#include <utility>
const int n = 1000;

struct Level {
    double *v;
};

int main()
{
    Level now{new double[n]()}, next{new double[n]()};
#pragma acc enter data copyin(now, next)
#pragma acc enter data copyin(now.v[0:n], next.v[0:n])
    for (int step = 0; step < 4; step++) {
#pragma acc parallel loop present(now, next)
        for (int i = 0; i < n; i++)
            next.v[i] = now.v[i] + 1; // <- here
#ifdef FIXED
#pragma acc exit data detach(now.v, next.v)
#endif
        std::swap(now.v, next.v);
#ifdef FIXED
#pragma acc enter data attach(now.v, next.v)
#endif
    }
#pragma acc exit data copyout(now.v[0:n]) delete(next.v[0:n])
#pragma acc exit data delete(now, next)
    std::printf("last %g\n", now.v[n - 1]);
    return now.v[n - 1] != 4;
}
