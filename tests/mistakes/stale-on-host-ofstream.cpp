// expect: stale-on-host
// A field of 80 KB is saved through a C++ stream without an update. The stream hands it to `writev`.
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

int main()
{
    const int n = 10000;
    std::vector<double> field(n);
    double *heat = field.data(), saved = 0;
    std::fstream file("/proc/self/fd/" + std::to_string(fileno(std::tmpfile())));
#pragma omp target enter data map(to: heat[0:n])
#pragma omp target teams distribute parallel for
    for (int i = 0; i < n; i++)
        heat[i] += 1;

#ifdef FIXED
#pragma omp target update from(heat[0:n])
#endif
    file.write(reinterpret_cast<char *>(heat), n * sizeof *heat); // <- here
#pragma omp target exit data map(delete: heat[0:n])

    file.seekg(0).read(reinterpret_cast<char *>(&saved), sizeof saved);
    std::printf("saved %g\n", saved);
    return saved != 1;
}
