// What a region prints goes where the host's streams lead at that moment, in order with the host's own output.
// devices: twin
// run:
// run: -- starts_with_closed_streams
// run: -- prints_and_faults
// stops: last words
#include "check.h"
#include <fcntl.h>
#include <unistd.h>

static void say(char letter) {
#pragma omp target
  printf("%c", letter);
}

static void redirect(int stream) { CHECK(dup2(fileno(tmpfile()), stream) == stream); }

static void expect(int stream, const char *text, size_t len) {
  char found[256];
  fflush(NULL);
  CHECK(pread(stream, found, sizeof found, 0) == (ssize_t)len && memcmp(found, text, len) == 0);
}

static void the_twin_keeps_no_stream_open(void) {
  int channel[2];
  CHECK(pipe(channel) == 0 && dup2(channel[1], 1) == 1 && close(channel[1]) == 0);
  say('a');
  redirect(1);
  CHECK(read(channel[0], (char[2]){0}, 2) == 1 && read(channel[0], (char[1]){0}, 1) == 0);
}

static void output_follows_each_redirection(void) {
  redirect(1);
  printf("a"), say('b'), printf("c"), say(0), say('d');
  expect(1, "abc\0d", 5);
  for (int round = 0; round < 2; round++) {
    CHECK(freopen("log", "w+", stdout));
    say('e'), printf("f");
    expect(fileno(stdout), "ef", 2);
  }
  int errors = dup(2), log = fileno(tmpfile());
  dup2(log, 2);
#pragma omp target
  write(2, "g", 1);
  dup2(errors, 2);
  expect(log, "g", 1);
}

static void threads_lose_none_of_their_lines(void) {
  enum { LINES = 5000, LEN = 101 };
  redirect(1);
  CHECK(fseek(stdout, 0, SEEK_SET) == 0);
#pragma omp parallel for num_threads(4)
  for (int region = 0; region < 20; region++) {
#pragma omp target parallel for num_threads(2)
    for (int line = 0; line < LINES; line++) dprintf(1, "%0*d\n", LEN - 1, line);
  }
  long sum = 0;
  FILE *log = fopen("/proc/self/fd/1", "r");
  for (char line[2 * LEN]; fgets(line, sizeof line, log); sum += atol(line)) CHECK(strlen(line) == LEN);
  CHECK(sum == 20L * LINES * (LINES - 1) / 2);
}

static void starts_with_closed_streams(void) {
  int x = 0, errors = fcntl(2, F_DUPFD, 100);
  for (int stream = 0; stream < 3; stream++) close(stream);
  for (int step = 0; step < 10; step++) {
#pragma omp target map(tofrom : x)
    x++, puts("lost");
    printf("step %d\n", step), fflush(stdout), usleep(1000);
  }
  // As a daemon does, which counts on getting the lowest numbers.
  int input = open("/dev/null", O_RDONLY), output = open("log", O_RDWR | O_CREAT | O_TRUNC, 0600);
  CHECK(dup(errors) == 2 && input == 0 && output == 1 && x == 10);
  say('a');
  expect(1, "a", 1);
}

static void prints_and_faults(void) {
#pragma omp target
  write(2, "last words", 10), abort();
}

int main(int argc, char **argv) {
  CASE(the_twin_keeps_no_stream_open);
  CASE(output_follows_each_redirection);
  CASE(threads_lose_none_of_their_lines);
  NAMED_CASE(starts_with_closed_streams);
  NAMED_CASE(prints_and_faults);
}
