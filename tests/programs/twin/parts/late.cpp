// A library with a region, a device variable that needs initialising, and an object that leaves traces.
extern "C" void note(const char *word);

#pragma omp declare target
[[gnu::noipa]] static int seven() { return 7; }
int level = seven();
#pragma omp end declare target

static struct Trace {
  Trace() { note("opened "); }
  ~Trace() { note("closed "); }
} trace;

extern "C" int level_on_device() {
  int seen;
#pragma omp target map(from : seen)
  seen = level;
  return seen;
}
