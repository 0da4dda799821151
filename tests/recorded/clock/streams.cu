// Time launches, streams, graphs, copies, fills and the reuse of L2 with CUDA events, and print microseconds as JSON.
//
//     streams [once] [PREFIX...]
//
// On a GPU each case runs 11 times behind a long kernel, so that the host's own time is not measured. `once` is for
// `warplens exec --time`, which needs neither. Prefixes select cases by their names.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#define CHECK(call) \
  if (cudaError_t status = (call)) fprintf(stderr, "line %d: %s\n", __LINE__, cudaGetErrorName(status)), exit(1)

using Work = std::function<void()>;
using std::string;
using std::to_string;

constexpr size_t KB = 1024, MB = KB * KB, LARGEST = 128 * MB;
constexpr int SIDES = 8;

__global__ void spin(long cycles) {
  for (long start = clock64(); clock64() - start < cycles;) {}
}

__global__ void empty() {}

__global__ void touch(float *data) { data[threadIdx.x] += 1; }

__global__ void dependent(float *data) {
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
  data[threadIdx.x] += 1;
}

// One warp of this is limited by latency, and 32 on an SM by arithmetic.
__global__ void compute(float *data, int steps) {
  float value = threadIdx.x;
#pragma unroll 32
  for (int step = 0; step < steps; step++) value = value * value + 0.25f;
  if (value == 3) *data = value;
}

// A block of each of these three moves 16 KB.
__global__ void read_all(float4 *data) {
  float sum = 0;
  for (int i = 0; i < 4; i++) {
    float4 value = data[(blockIdx.x * 4 + i) * 256 + threadIdx.x];
    sum += value.x + value.y + value.z + value.w;
  }
  if (sum == -1) data->x = sum;
}

__global__ void write_all(float4 *data) {
  for (int i = 0; i < 4; i++) data[(blockIdx.x * 4 + i) * 256 + threadIdx.x] = make_float4(i, 1, threadIdx.x, blockIdx.x);
}

__global__ void copy_all(float4 *__restrict__ target, const float4 *__restrict__ source) {
  for (int i = 0; i < 4; i++) target[(blockIdx.x * 4 + i) * 256 + threadIdx.x] = source[(blockIdx.x * 4 + i) * 256 + threadIdx.x];
}

bool once;
std::vector<string> prefixes;
cudaStream_t stream, sides[SIDES];
cudaEvent_t start, stop, timed, marks[SIDES + 1];
float4 *a, *b, *other;
char *pinned, *pageable;

void reads(float4 *data, size_t bytes, cudaStream_t in = stream) { read_all<<<bytes / (16 * KB), 256, 0, in>>>(data); }
void writes(float4 *data, size_t bytes) { write_all<<<bytes / (16 * KB), 256, 0, stream>>>(data); }
void copies(size_t bytes) { copy_all<<<bytes / (16 * KB), 256, 0, stream>>>(b, a); }
void touches(cudaStream_t in = stream) { touch<<<1, 32, 0, in>>>((float *)b); }
void clean() { reads(other, LARGEST); }
void dirty() { writes(other, LARGEST); }
void nothing() {}

Work times(int count, Work work) {
  return [=] { for (int i = 0; i < count; i++) work(); };
}

// Each side stream starts after the main one's work so far, and the main one then waits for them all.
Work forked(int count, std::function<void(int, cudaStream_t)> work) {
  return [=] {
    cudaEventRecord(marks[SIDES], stream);
    for (int side = 0; side < count; side++) {
      cudaStreamWaitEvent(sides[side], marks[SIDES]);
      work(side, sides[side]);
      cudaEventRecord(marks[side], sides[side]);
    }
    for (int side = 0; side < count; side++) cudaStreamWaitEvent(stream, marks[side]);
  };
}

Work as_graph(Work work) {
  cudaGraph_t graph;
  cudaGraphExec_t instance;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&instance, graph));
  return [=] { cudaGraphLaunch(instance, stream); };
}

// `before` leaves L2 in the state that the case needs. By default the work's own first run does.
void measure(string name, Work work, Work before = nullptr) {
  static const char *separator = "";
  auto selects = [&](string prefix) { return name.rfind(prefix, 0) == 0; };
  if (prefixes.size() && std::none_of(prefixes.begin(), prefixes.end(), selects)) return;
  std::vector<float> results;
  while (results.size() < (once ? 1 : 11)) {
    if (!once) spin<<<1, 1, 0, stream>>>(3000000);
    (before ? before : work)();
    cudaEventRecord(start, stream);
    work();
    cudaEventRecord(stop, stream);
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaGetLastError());
    CHECK(cudaEventElapsedTime(&results.emplace_back(), start, stop));
  }
  std::sort(results.begin(), results.end());
  printf("%s\"%s\": %.2f", separator, name.c_str(), 1000 * results[results.size() / 2]);
  separator = ",\n";
}

void launch_dependent() {
  cudaLaunchAttribute attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {1, 32, 0, stream, &attribute, 1};
  cudaLaunchKernelEx(&config, dependent, (float *)b);
}

void gaps() {
  Work launch = [] { empty<<<1, 32, 0, stream>>>(); }, small = [] { touches(); };
  Work fill = [] { cudaMemsetAsync(a, 0, 64, stream); };
  Work copy = [] { cudaMemcpyAsync(a, other, 64, cudaMemcpyDefault, stream); };
  measure("gap/nothing", nothing);
  std::pair<string, Work> steps[] = {
      {"empty", launch},
      {"touch", small},
      {"dependent", launch_dependent},
      {"touch_fill", [=] { small(), fill(); }},
      {"touch_copy", [=] { small(), copy(); }},
      {"touch_handover", [=] { small(), forked(1, [](int, cudaStream_t side) { touches(side); })(); }},
      {"wide", [] { reads(a, 4 * MB); }},
  };
  for (int count : {1, 2, 8, 32}) {
    string suffix = "/" + to_string(count);
    for (auto [name, step] : steps) {
      measure("gap/" + name + suffix, times(count, step));
      measure("graph/" + name + suffix, as_graph(times(count, step)));
    }
    measure("gap/touch_event" + suffix, times(count, [=] { small(), cudaEventRecord(timed, stream); }));
    measure("gap/touch_untimed_event" + suffix, times(count, [=] { small(), cudaEventRecord(marks[0], stream); }));
    measure("graph/launches" + suffix, times(count, as_graph(small)));
  }
}

void overlaps() {
  auto both = [](string name, Work work) {
    measure("overlap/" + name, work, clean);
    measure("overlap/graph_" + name, as_graph(work), clean);
  };
  for (int count : {1, 2, 4, 8}) {
    string suffix = "/" + to_string(count);
    both("one_warp" + suffix, forked(count, [](int, cudaStream_t in) { compute<<<1, 32, 0, in>>>((float *)b, 16384); }));
    for (int blocks : {33, 132, 1056})
      both("blocks_" + to_string(blocks) + suffix,
           forked(count, [=](int, cudaStream_t in) { compute<<<blocks, 1024, 0, in>>>((float *)b, blocks > 132 ? 256 : 2048); }));
    both("reads" + suffix, forked(count, [](int side, cudaStream_t in) { reads(a + side * MB, 16 * MB, in); }));
  }
  both("compute_and_read", forked(2, [](int side, cudaStream_t in) {
    side ? reads(a, 64 * MB, in) : compute<<<132, 1024, 0, in>>>((float *)b, 2048);
  }));
  both("compute_and_upload", forked(2, [](int side, cudaStream_t in) {
    side ? void(cudaMemcpyAsync(a, pinned, MB, cudaMemcpyDefault, in)) : compute<<<132, 1024, 0, in>>>((float *)b, 2048);
  }));
  both("two_uploads", forked(2, [](int side, cudaStream_t in) { cudaMemcpyAsync(side ? a : b, pinned, 8 * MB, cudaMemcpyDefault, in); }));
  both("upload_and_download", forked(2, [](int side, cudaStream_t in) {
    side ? cudaMemcpyAsync(a, pinned, 8 * MB, cudaMemcpyDefault, in) : cudaMemcpyAsync(pinned + 8 * MB, b, 8 * MB, cudaMemcpyDefault, in);
  }));
}

void transfers() {
  for (size_t bytes = KB; bytes <= LARGEST; bytes *= 2) {
    string suffix = "/" + to_string(bytes);
    auto copy = [=](void *target, void *source) { return [=] { cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream); }; };
    Work fill = [=] { cudaMemsetAsync(a, 1, bytes, stream); };
    measure("transfer/fill" + suffix, fill, clean);
    measure("transfer/warm_fill" + suffix, fill);
    measure("transfer/copy" + suffix, copy(b, a), clean);
    measure("transfer/warm_copy" + suffix, copy(b, a));
    measure("transfer/upload" + suffix, copy(a, pinned), clean);
    measure("transfer/download" + suffix, copy(pinned, a), clean);
    measure("transfer/pageable_upload" + suffix, copy(a, pageable), clean);
    measure("transfer/pageable_download" + suffix, copy(pageable, a), clean);
  }
}

void reuse() {
  for (size_t megabytes : {1, 4, 8, 12, 16, 20, 24, 28, 32, 40, 48, 64, 96}) {
    size_t bytes = megabytes * MB;
    string suffix = "/" + to_string(bytes);
    std::pair<string, Work> kernels[] = {
        {"read", [=] { reads(a, bytes); }}, {"write", [=] { writes(a, bytes); }}, {"copy", [=] { copies(bytes); }}};
    for (auto [name, work] : kernels) {
      measure("l2/" + name + "_after_clean" + suffix, work, clean);
      measure("l2/" + name + "_after_dirty" + suffix, work, dirty);
      measure("l2/" + name + "_again" + suffix, work, times(2, work));
    }
    measure("l2/read_after_write" + suffix, kernels[0].second, [=] { clean(), writes(a, bytes); });
    measure("l2/read_after_read" + suffix, kernels[0].second, [=] { clean(), reads(a, bytes); });
    measure("l2/read_after_others" + suffix, [] { reads(a, 8 * MB); }, [=] { clean(), reads(a, 8 * MB), reads(b, bytes); });
  }
}

int main(int count, char **words) {
  once = count > 1 && string(words[1]) == "once";
  prefixes.assign(words + 1 + once, words + count);
  CHECK(cudaStreamCreate(&stream));
  for (auto &side : sides) CHECK(cudaStreamCreate(&side));
  for (auto event : {&start, &stop, &timed}) CHECK(cudaEventCreate(event));
  for (auto &mark : marks) CHECK(cudaEventCreateWithFlags(&mark, cudaEventDisableTiming));
  for (auto data : {&a, &b, &other}) CHECK(cudaMalloc(data, LARGEST));
  CHECK(cudaMallocHost(&pinned, LARGEST));
  pageable = (char *)calloc(LARGEST, 1);
  if (!once) {
    for (auto data : {a, b, other}) writes(data, LARGEST);
    std::fill_n(pageable, LARGEST, 1);
    spin<<<1, 1, 0, stream>>>(1000000000);  // The clocks rise meanwhile.
  }
  puts("{");
  gaps();
  overlaps();
  transfers();
  reuse();
  puts("\n}");
}
