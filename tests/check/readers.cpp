// The device changes one byte deep in a long string. The first argument says what then reads it, and a second one has it
// fetched before.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <fstream>
#include <string>
#include <unistd.h>

const int n = 3 << 20, changed = n / 2 + 1234;
struct Block {
    char bytes[600];
};
Block block;
volatile long result;

int main(int argc, char **argv)
{
    char *text = new char[n + 1](), *copy = new char[n + 1]();
    std::fill(text, text + n, 'a');
    std::fill(copy, copy + n, 'a');
    const std::string way = argv[1];
    FILE *file = tmpfile();
    std::ofstream stream("/dev/null");
#pragma omp target data map(to: text[0:n])
    {
#pragma omp target
        text[changed] = 'b';
#pragma omp target update from(text[0:n]) if(argc > 2)
        if (way == "loop")
            for (int i = 0; i < n; i++)
                result = result + text[i]; // <- loop
        if (way == "struct")
            block = *reinterpret_cast<Block *>(text + changed - 300); // <- struct
        if (way == "memcpy")
            memcpy(copy, text, n); // <- memcpy
        if (way == "memcmp")
            result = memcmp(copy, text, n); // <- memcmp
        if (way == "strlen")
            result = strlen(text); // <- strlen
        if (way == "strcpy")
            strcpy(copy, text); // <- strcpy
        if (way == "string")
            result = std::string(text + changed - 100, 200)[100]; // <- string
        if (way == "fprintf")
            fprintf(file, "<%.200s>", text + changed - 100); // <- fprintf
        if (way == "fwrite")
            fwrite(text, 1, n, file); // <- fwrite
        if (way == "write")
            result = write(fileno(file), text, n); // <- write
        if (way == "stream")
            stream.write(text, n); // <- stream
    }
    return copy[0] != 'a';
}
