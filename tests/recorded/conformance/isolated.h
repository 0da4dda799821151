// Probes that don't depend on each other. Each prints one line: its name, and statuses or values.
// The program runs them in a child process, and starts another child after a crash or after a probe that is ALONE.
// Every probe is harmless even if its call is accepted.
#include <cuda.h>
#include <cuda_runtime.h>
#include <sys/wait.h>
#include <unistd.h>
#include <cstdio>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

struct Probe { const char *name; void (*run)(); bool is_alone; };
static std::vector<Probe> probes;
static std::string line;
struct Value { template <class T> Value(T value) : number((long long)value) {} long long number; };
static void show_all(std::initializer_list<Value> values) { for (Value value : values) line += " " + std::to_string(value.number); }
// The braces make the compiler evaluate the arguments from left to right.
#define show(...) show_all({__VA_ARGS__})
#define DEFINE(name, alone, ...) static int probe_##name = (probes.push_back({#name, [] { __VA_ARGS__; }, alone}), 0);
// Statements that call `show`.
#define DO(name, ...) DEFINE(name, false, __VA_ARGS__)
// Statements that leave the process unfit for other probes.
#define ALONE(name, ...) DEFINE(name, true, __VA_ARGS__)
// Statements, the last of which has the value to show.
#define P(name, ...) DO(name, show(({ __VA_ARGS__; })))
// The same for each `v` from `first` to `last`, or for each of the low bits as the flags `f`.
#define EACH(name, first, last, ...) DO(name, for (int v = first; v <= last; v++) show(({ __VA_ARGS__; })))
#define BITS(name, ...) DO(name, for (unsigned f = 1; f < 1024; f *= 2) show(({ __VA_ARGS__; })))
// The status of a call during a global capture of `s`, and then the status of the capture's end.
#define CAPTURING(name, ...) DO(name, begin(); show(({ __VA_ARGS__; })); show(end()))

static void set_up();

static int run_from(size_t first) {
  set_up();
  for (size_t i = first; i < probes.size(); i++) {
    alarm(120);
    cudaDeviceSynchronize(); cudaGetLastError();
    line = probes[i].name; probes[i].run(); puts(line.c_str()); fflush(stdout);
    if (probes[i].is_alone || cudaDeviceSynchronize()) break;
  }
  return 0;
}

int main(int count, char **words) {
  if (count > 1) return run_from(atoi(words[1]));
  for (size_t next = 0; next < probes.size();) {
    size_t first = next; char text[4096];
    FILE *child = popen((words[0] + (" " + std::to_string(next))).c_str(), "r");
    for (; fgets(text, sizeof text, child); next++) fputs(text, stdout);
    if ((pclose(child) || next == first) && next < probes.size()) printf("%s crashed\n", probes[next++].name);
    fflush(stdout);
  }
}
