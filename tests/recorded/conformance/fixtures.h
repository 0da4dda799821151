// The kernels, objects and shorthands that the isolated probes share.
#include "isolated.h"

__global__ void empty() {}
__global__ void takes(int, double) {}
__global__ void settable() {}
__global__ void __cluster_dims__(2, 1, 1) clustered() {}
__global__ void __cluster_dims__() any_cluster() {}
__global__ void __launch_bounds__(64, 1, 2) bounded() {}
__global__ void __block_size__((32, 2, 1), (2, 1, 1)) sized(int *out) { out[0] = gridDim.x, out[1] = blockDim.x * blockDim.y; }
__global__ void __block_size__((32, 2, 1)) sized_block(int *out) { out[0] = gridDim.x, out[1] = blockDim.x * blockDim.y; }
__device__ int variable[16];
static const char *PTX = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .global .u32 g;\n.visible .entry k() { ret; }\n";

// What every probe starts with: 4 MiB each of device, pinned and pageable memory, and two non-blocking streams.
static char *d, *pinned;
static CUdeviceptr dp;
alignas(4096) static char pageable[4 << 20];
static cudaStream_t s, t;
static CUcontext primary;
// Places for results that no probe looks at.
static void *ptr;
static CUdeviceptr dptr;
static int number;
static size_t size;
static cudaStream_t new_stream;
static cudaEvent_t new_event;
static cudaArray_t new_array;
static cudaGraph_t new_graph;
static cudaGraphNode_t node;
static cudaGraphExec_t exec;
static cudaMemPool_t new_pool;

static const auto ANY = cudaMemcpyDefault, H2D = cudaMemcpyHostToDevice, D2H = cudaMemcpyDeviceToHost, D2D = cudaMemcpyDeviceToDevice;
static const cudaChannelFormatDesc WORD = {32, 0, 0, 0, cudaChannelFormatKindFloat}, BYTE = {8, 0, 0, 0, cudaChannelFormatKindUnsigned};
static void nothing(void *) {}
static int fetch(const void *p) { int v = -1; cudaDeviceSynchronize(); cudaMemcpy(&v, p, 4, ANY); return v; }
static cudaStream_t stream(unsigned flags = cudaStreamNonBlocking) { cudaStream_t x; cudaStreamCreateWithFlags(&x, flags); return x; }
static cudaEvent_t event(unsigned flags = 0) { cudaEvent_t x; cudaEventCreateWithFlags(&x, flags); return x; }
static cudaArray_t array(size_t w, size_t h = 0, size_t depth = 0, cudaChannelFormatDesc c = WORD, unsigned flags = 0) {
  cudaArray_t x = nullptr; cudaMalloc3DArray(&x, &c, {w, h, depth}, flags); return x;
}
static CUmodule module() { CUmodule x; cuModuleLoadData(&x, PTX); return x; }
static CUlibrary library() { CUlibrary x; cuLibraryLoadData(&x, PTX, 0, 0, 0, 0, 0, 0); return x; }
static CUfunction function() { CUfunction x; cuModuleGetFunction(&x, module(), "k"); return x; }
static CUcontext context() { CUcontext x; cuCtxCreate(&x, nullptr, 0, 0); return x; }
static cudaMemPoolProps pool_properties() {
  cudaMemPoolProps x = {}; x.allocType = cudaMemAllocationTypePinned; x.location.type = cudaMemLocationTypeDevice; return x;
}
static cudaMemPool_t pool() { auto x = pool_properties(); cudaMemPoolCreate(&new_pool, &x); return new_pool; }

static cudaLaunchAttribute attribute(int id, int value = 0) { cudaLaunchAttribute a = {}; a.id = (cudaLaunchAttributeID)id; a.val.priority = value; return a; }
static cudaLaunchAttribute cluster(unsigned x, unsigned y = 1, unsigned z = 1) { auto a = attribute(cudaLaunchAttributeClusterDimension); a.val.clusterDim = {x, y, z}; return a; }
static cudaLaunchConfig_t configuration(cudaLaunchAttribute *a, dim3 grid = 4, dim3 block = 32) { return {grid, block, 0, s, a, a != nullptr}; }
static int launch(cudaLaunchAttribute a, void (*kernel)() = empty, dim3 grid = 4) { auto c = configuration(&a, grid); return cudaLaunchKernelEx(&c, kernel); }

static void begin(cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal) { cudaStreamBeginCapture(s, mode); empty<<<1, 1, 0, s>>>(); }
static int end() { return cudaStreamEndCapture(s, &new_graph); }
#define GRAPH(...) ({ cudaGraph_t made = nullptr; cudaStreamBeginCapture(s, cudaStreamCaptureModeRelaxed); __VA_ARGS__; cudaStreamEndCapture(s, &made); made; })
static cudaGraph_t graph() { cudaGraph_t g; cudaGraphCreate(&g, 0); return g; }
static cudaKernelNodeParams KERNEL = {(void *)empty, 4, 32};
static cudaGraphNode_t add_kernel(cudaGraph_t g, std::vector<cudaGraphNode_t> after = {}) { cudaGraphNode_t n; cudaGraphAddKernelNode(&n, g, after.data(), after.size(), &KERNEL); return n; }
static cudaGraphNode_t add_empty(cudaGraph_t g) { cudaGraphNode_t n; cudaGraphAddEmptyNode(&n, g, nullptr, 0); return n; }
static cudaGraphNode_t add_allocation(cudaGraph_t g, int *status = &number) {
  cudaMemAllocNodeParams m = {pool_properties(), nullptr, 0, 256}; cudaGraphNode_t n = nullptr;
  *status = cudaGraphAddMemAllocNode(&n, g, nullptr, 0, &m); ptr = m.dptr; return n;
}
static cudaGraph_t one_kernel() { auto g = graph(); add_kernel(g); return g; }
static cudaGraph_t around(cudaGraph_t child) { auto g = graph(); cudaGraphAddChildGraphNode(&node, g, nullptr, 0, child); return g; }
static cudaGraphNode_t root(cudaGraph_t g) { cudaGraphNode_t n = nullptr; size_t c = 1; cudaGraphGetRootNodes(g, &n, &c); return n; }
static cudaGraphExec_t instance(cudaGraph_t g, int flags = 0) { cudaGraphExec_t e = nullptr; cudaGraphInstantiate(&e, g, flags); return e; }
static void update(cudaGraph_t from, cudaGraph_t to, int flags = 0) {
  cudaGraphExecUpdateResultInfo info = {}; show(cudaGraphExecUpdate(instance(from, flags), to, &info)); show(info.result, !!info.errorNode);
}

static void set_up() {
  cudaMalloc(&d, 4 << 20); cudaMemset(d, 0, 4 << 20); cudaMallocHost(&pinned, 4 << 20); dp = (CUdeviceptr)d; cuCtxGetCurrent(&primary);
  s = stream(), t = stream();
}

// A macro with `...` fills in valid arguments, lets the probe change some, and makes the call.
#define LAUNCHED(...) ({ __VA_ARGS__; cudaGetLastError(); })
static CUlinkState link() { CUlinkState l; cuLinkCreate(0, nullptr, nullptr, &l); return l; }
#define POOL(...) auto p = pool_properties(); __VA_ARGS__; cudaMemPoolCreate(&new_pool, &p)
// The status of a call that is captured, and so never runs.
#define UNRUN(...) int status; GRAPH(status = __VA_ARGS__); status
#define VOLUME(...) cudaMemcpy3DParms c = {}; c.srcPtr = {pageable, 64, 64, 4}; c.dstPtr = {d, 64, 64, 4}; c.extent = {16, 2, 2}; c.kind = ANY; __VA_ARGS__; cudaMemcpy3D(&c)
#define DRIVER_VOLUME(...) CUDA_MEMCPY3D c = {}; c.srcMemoryType = CU_MEMORYTYPE_HOST; c.srcHost = pageable; c.dstMemoryType = CU_MEMORYTYPE_DEVICE; c.dstDevice = dp; \
  c.srcPitch = c.dstPitch = 64; c.srcHeight = c.dstHeight = 4; c.WidthInBytes = 16; c.Height = c.Depth = 2; __VA_ARGS__; cuMemcpy3D(&c)
#define BATCH(...) void *to[] = {d, d + 64}; const void *from[] = {pinned, pinned}; size_t sizes[] = {4, 4}, firsts[] = {0, 1, 2}, count = 2, kinds = 2; \
  cudaMemcpyAttributes a[3] = {{cudaMemcpySrcAccessOrderStream}, {cudaMemcpySrcAccessOrderAny}, {cudaMemcpySrcAccessOrderAny}}; __VA_ARGS__; cudaMemcpyBatchAsync(to, from, sizes, count, a, firsts, kinds, s)
static int volume(size_t w, size_t h, size_t depth, unsigned flags = 0, cudaChannelFormatDesc c = BYTE) {
  int status = cudaMalloc3DArray(&new_array, &c, {w, h, depth}, flags); if (!status) cudaFreeArray(new_array); return status;
}
static cudaMipmappedArray_t levels() { cudaMipmappedArray_t m; cudaMallocMipmappedArray(&m, &WORD, {8, 8, 0}, 3); return m; }
#define TEXTURE(...) cudaResourceDesc r = {}; cudaTextureDesc x = {}; r.res.array.array = array(4, 4); __VA_ARGS__; cudaTextureObject_t o; cudaCreateTextureObject(&o, &r, &x, nullptr)
#define LINEAR r.resType = cudaResourceTypeLinear; r.res.linear = {d, WORD, 4096}
#define PITCHED r.resType = cudaResourceTypePitch2D; r.res.pitch2D = {d, WORD, 4, 4, 512}
#define DRIVER_TEXTURE(...) CUDA_RESOURCE_DESC r = {}; CUDA_TEXTURE_DESC x = {}; r.res.array.hArray = (CUarray)array(4, 4, 0, BYTE); __VA_ARGS__; CUtexObject o; cuTexObjectCreate(&o, &r, &x, nullptr)
struct MapArguments {
  int type = CU_TENSOR_MAP_DATA_TYPE_FLOAT32, rank = 3, offset = 0, interleave = 0, swizzle = 0, fill = 0, lower[3] = {}, upper[3] = {};
  cuuint64_t sizes[6] = {64, 8, 8, 8, 8, 8}, strides[5] = {1024, 8192, 65536, 1 << 19, 1 << 22};
  cuuint32_t box[6] = {8, 2, 2, 2, 2, 2}, steps[6] = {1, 1, 1, 1, 1, 1}, pixels = 8;
  alignas(64) CUtensorMap map;
  int tiled() {
    return cuTensorMapEncodeTiled(&map, (CUtensorMapDataType)type, rank, d + offset, sizes, strides, box, steps, (CUtensorMapInterleave)interleave,
        (CUtensorMapSwizzle)swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE, (CUtensorMapFloatOOBfill)fill);
  }
  int im2col() {
    return cuTensorMapEncodeIm2col(&map, (CUtensorMapDataType)type, rank, d + offset, sizes, strides, lower, upper, box[0], pixels, steps,
        (CUtensorMapInterleave)interleave, (CUtensorMapSwizzle)swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE, (CUtensorMapFloatOOBfill)fill);
  }
};
#define TILED(...) MapArguments m; __VA_ARGS__; m.tiled()
#define IM2COL(...) MapArguments m; __VA_ARGS__; m.im2col()
static cudaGraph_t embedded() { cudaGraph_t g; cudaGraphChildGraphNodeGetGraph(root(around(one_kernel())), &g); return g; }
#define PAIR auto g = graph(); auto a = add_kernel(g), b = add_kernel(g)
static cudaGraphEdgeData PROGRAMMATIC = {1, 0, 1}, COMPLETION = {2};
#define ANY_NODE(...) cudaGraphNodeParams p = {cudaGraphNodeTypeEmpty}; __VA_ARGS__; cudaGraphAddNode(&node, graph(), nullptr, nullptr, 0, &p)
static cudaGraph_t body;
static int add_conditional(cudaGraph_t g, int type = 0, unsigned count = 1, cudaGraph_t owner = nullptr) {
  cudaGraphNodeParams p = {cudaGraphNodeTypeConditional}; cudaGraphConditionalHandleCreate(&p.conditional.handle, owner ? owner : g, 0, 0);
  p.conditional.type = (cudaGraphConditionalNodeType)type; p.conditional.size = count;
  int status = cudaGraphAddNode(&node, g, nullptr, nullptr, 0, &p); if (!status) body = p.conditional.phGraph_out[0]; return status;
}
#define COPY(to, from, n) GRAPH(cudaMemcpyAsync(to, from, n, ANY, s))
#define ROWS(height) GRAPH(cudaMemcpy2DAsync(d, 512, d + 8192, 512, 64, height, ANY, s))
#define FILL(to, n) GRAPH(cudaMemsetAsync(to, 0, n, s))
#define ALLOCATING(n) GRAPH(cudaMallocAsync(&ptr, n, s); cudaFreeAsync(ptr, s))
static cudaGraph_t being_captured() { cudaStreamCaptureStatus c; cudaGraph_t g; cudaStreamGetCaptureInfo(s, &c, nullptr, &g); return g; }
#define AFTER(setup, name, ...) DO(name, setup; begin(); show(({ __VA_ARGS__; })); show(end()))
