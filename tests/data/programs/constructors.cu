// A library whose constructors register its code only once another thread waits for the dynamic loader's lock.
//
// If LOADING_PIPE names a descriptor, the first constructor writes a byte to it, and then waits until the thread that
// LOADING_RIVAL names is blocked on a lock with no time-out. Threads that wait for Python's own lock have a time-out.
// The last constructor asks about the device if LOADING_ASKS is set, as that of PyTorch's library for linear algebra
// does. If LOADING_LAUNCHES is set, it launches a kernel and waits for it.
#include <cstdio>
#include <cstdlib>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_blocked(const char *thread) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%s/syscall", thread);
    FILE *file = fopen(path, "r");
    if (!file) return true;
    long number = -1;
    unsigned long timeout = 1;
    int fields = fscanf(file, "%ld %*x %*x %*x %lx", &number, &timeout);
    fclose(file);
    return fields == 2 && number == SYS_futex && !timeout;
}

__attribute__((constructor(101))) static void let_rival_in() {
    if (const char *pipe = getenv("LOADING_PIPE"))
        if (write(atoi(pipe), "", 1) == 1)
            for (int tries = 0; tries < 10000 && !is_blocked(getenv("LOADING_RIVAL")); tries++) usleep(1000);
}

__managed__ int total = 40;
__device__ int step = 2;
__global__ void add() { total += step; }

extern "C" int run() {
    add<<<1, 1>>>();
    return cudaDeviceSynchronize() ? -1 : total;
}

// This launch is long enough to be left to its stream's thread.
__global__ void count(int rounds) {
    for (volatile int round = 0; round < rounds; round = round + 1) {}
    total = rounds;
}

static struct Launcher {
    Launcher() {
        cudaDeviceProp properties;
        if (getenv("LOADING_ASKS")) cudaGetDeviceProperties(&properties, 0);
        if (!getenv("LOADING_LAUNCHES")) return;
        count<<<1, 1>>>(300000);
        cudaDeviceSynchronize();
    }
} launcher;
