// Capturing, building, updating and launching graphs.
#include <unistd.h>
#include <thread>
#include "probe.h"
__global__ void append(int* digits, int digit) { *digits = 10 * *digits + digit; }
__global__ void move(int* target, const int* source) { *target = *source; }
__global__ void count_down(int* left, int* digits, cudaGraphConditionalHandle again) {
  *digits = 10 * *digits + *left;
  cudaGraphSetConditional(again, --*left);
}
cudaStream_t s, t;
cudaEvent_t e;
int* digits;
size_t count;

int launched(cudaGraphExec_t instance) {
  cudaMemsetAsync(digits, 0, 4, s);
  cudaGraphLaunch(instance, s);
  return fetch(digits);
}
cudaGraphExec_t instance_of(cudaGraph_t graph, int flags = 0) {
  cudaGraphExec_t instance = 0;
  cudaGraphInstantiate(&instance, graph, flags);
  return instance;
}
template <class F> cudaGraph_t captured(F work) {
  cudaGraph_t graph = 0;
  cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal);
  work();
  cudaStreamEndCapture(s, &graph);
  return graph;
}
// The status of a call in a capture, and that of the capture's end.
template <class F> void during(const char* name, F call, cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal) {
  cudaGraph_t graph;
  cudaStreamBeginCapture(s, mode);
  append<<<1, 1, 0, s>>>(digits, 1);
  const int status = call();
  printf("capture_%s %d %d\n", name, status, cudaStreamEndCapture(s, &graph));
  cudaGetLastError();
}

void misuse() {
  cudaGraph_t graph; cudaStreamCaptureStatus state; void* p; int host;
  cudaEvent_t earlier; cudaEventCreate(&earlier); cudaEventRecord(earlier, t); cudaDeviceSynchronize();
  S("capture_legacy", cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal));
  S("end_without_capture", cudaStreamEndCapture(s, &graph));
  during("twice", [&] { return cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal); });
  during("sync", [&] { return cudaStreamSynchronize(s); });
  during("query", [&] { return cudaStreamQuery(s); });
  during("sync_other", [&] { return cudaStreamSynchronize(t); });
  during("query_other", [&] { return cudaStreamQuery(t); });
  during("sync_other_relaxed", [&] { return cudaStreamSynchronize(t); }, cudaStreamCaptureModeRelaxed);
  during("sync_device", [&] { return cudaDeviceSynchronize(); });
  during("sync_device_relaxed", [&] { return cudaDeviceSynchronize(); }, cudaStreamCaptureModeRelaxed);
  during("malloc", [&] { return cudaMalloc(&p, 4); });
  during("malloc_relaxed", [&] { return cudaMalloc(&p, 4); }, cudaStreamCaptureModeRelaxed);
  during("malloc_host", [&] { return cudaMallocHost(&p, 4); });
  auto in_thread = [&] { int status; std::thread([&] { status = cudaMalloc(&p, 4); }).join(); return status; };
  during("malloc_in_thread", in_thread);
  during("malloc_in_thread_local", in_thread, cudaStreamCaptureModeThreadLocal);
  during("legacy_launch", [&] { append<<<1, 1>>>(digits, 1); return cudaGetLastError(); });
  during("legacy_copy", [&] { return cudaMemcpy(&host, digits, 4, cudaMemcpyDefault); });
  during("legacy_status", [&] { return cudaStreamIsCapturing(0, &state); });
  during("callback", [&] { return cudaStreamAddCallback(s, [](cudaStream_t, cudaError_t, void*) {}, 0, 0); });
  during("query_event", [&] { cudaEventRecord(e, s); return cudaEventQuery(e); });
  during("query_earlier_event", [&] { return cudaEventQuery(earlier); });
  during("sync_earlier_event", [&] { return cudaEventSynchronize(earlier); });
  during("wait_for_earlier_event", [&] { return cudaStreamWaitEvent(s, earlier); });
  auto fork = [&] { cudaEventRecord(e, s); return cudaStreamWaitEvent(t, e); };
  during("unjoined_and_idle", fork);
  during("unjoined", [&] { fork(); append<<<1, 1, 0, t>>>(digits, 1); return 0; });
  during("end_of_other", [&] { fork(); return cudaStreamEndCapture(t, &graph); });
  during("after_error", [&] { cudaStreamQuery(s); return cudaMemsetAsync(digits, 0, 4, s); });
  during("status_after_error", [&] { cudaStreamQuery(s); cudaStreamIsCapturing(s, &state); return state; });
  during("bad_launch", [&] { append<<<1, 2000, 0, s>>>(digits, 1); return cudaGetLastError(); });
  S("query_event_of_ended_capture", cudaEventQuery(e));
  S("wait_for_event_of_ended_capture", cudaStreamWaitEvent(t, e));
}

void explicit_nodes() {
  cudaGraph_t graph, clone; cudaGraphNode_t late, early, twin, child; cudaGraphExec_t none;
  int digit = 2; void* arguments[] = {&digits, &digit};
  cudaKernelNodeParams kernel = {(void*)append, 1, 1, 0, arguments}, back;
  cudaGraphCreate(&graph, 0);
  cudaGraphAddKernelNode(&late, graph, 0, 0, &kernel);
  digit = 1; cudaGraphAddKernelNode(&early, graph, 0, 0, &kernel);
  cudaGraphAddDependencies(graph, &early, &late, 0, 1);
  S("edge_twice", cudaGraphAddDependencies(graph, &early, &late, 0, 1));
  cudaGraphAddChildGraphNode(&child, graph, &late, 1, captured([] { append<<<1, 1, 0, s>>>(digits, 3); }));
  cudaGraphExec_t instance = instance_of(graph);
  V("explicit", launched(instance));
  cudaGraphKernelNodeGetParams(late, &back); V("parameters_back", *(int*)back.kernelParams[1] + 10 * (back.func == (void*)append));
  digit = 5; cudaGraphKernelNodeSetParams(late, &kernel); V("instance_keeps_its_own", launched(instance));
  digit = 6; cudaGraphExecKernelNodeSetParams(instance, early, &kernel); V("changed_in_instance", launched(instance));
  cudaGraphNodeSetEnabled(instance, late, 0); V("disabled", launched(instance));
  S("disable_child", cudaGraphNodeSetEnabled(instance, child, 0));
  cudaGraphClone(&clone, graph); cudaGraphNodeFindInClone(&twin, early, clone); cudaGraphDestroyNode(twin);
  V("clone", launched(instance_of(clone)));
  cudaGraphGetRootNodes(clone, 0, &count); V("roots", count);
  cudaGraphAddDependencies(graph, &child, &early, 0, 1); S("cycle", cudaGraphInstantiate(&none, graph, 0));
  cudaGraphDestroy(graph); cudaGraphDestroy(clone); V("outlives_graph", launched(instance));
}

void memory_and_conditions() {
  int* scratch;
  cudaGraph_t graph = captured([&] {
    cudaMallocAsync(&scratch, 4, s); cudaMemsetAsync(scratch, 1, 4, s);
    move<<<1, 1, 0, s>>>(digits, scratch); cudaFreeAsync(scratch, s);
  });
  cudaGraphExec_t instance = instance_of(graph);
  launched(instance); V("allocation_in_graph", launched(instance));
  graph = captured([&] { cudaMallocAsync(&scratch, 4, s); cudaMemsetAsync(scratch, 2, 4, s); });
  instance = instance_of(graph);
  cudaGraphLaunch(instance, s); V("allocation_outlives_launch", fetch(scratch));
  S("launch_without_free", cudaGraphLaunch(instance, s));
  S("free_of_graphs_allocation", cudaFree(scratch)); S("launch_after_free", cudaGraphLaunch(instance, s));
  cudaDeviceSynchronize();

  cudaGraphConditionalHandle again; cudaGraphNode_t node;
  cudaGraphCreate(&graph, 0); cudaGraphConditionalHandleCreate(&again, graph, 1, cudaGraphCondAssignDefault);
  cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
  loop.conditional.handle = again; loop.conditional.type = cudaGraphCondTypeWhile; loop.conditional.size = 1;
  cudaGraphAddNode(&node, graph, 0, 0, 0, &loop);
  int three = 3, *left = zeroed<int>(1); cudaMemcpy(left, &three, 4, cudaMemcpyDefault);
  cudaStreamBeginCaptureToGraph(s, loop.conditional.phGraph_out[0], 0, 0, 0, cudaStreamCaptureModeGlobal);
  count_down<<<1, 1, 0, s>>>(left, digits, again); cudaStreamEndCapture(s, 0);
  V("loop", launched(instance_of(graph)));

  static volatile int destroyed; cudaUserObject_t object;
  cudaUserObjectCreate(&object, digits, [](void*) { destroyed = 1; }, 1, cudaUserObjectNoDestructorSync);
  cudaGraphCreate(&graph, 0); cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove);
  instance = instance_of(graph); cudaGraphDestroy(graph); usleep(50000); V("object_while_instance_lives", destroyed);
  cudaGraphExecDestroy(instance);
  for (int i = 0; i < 500 && !destroyed; i++) usleep(10000);
  V("object_after_instance", destroyed);
}

int main() {
  setvbuf(stdout, 0, _IOLBF, 0);
  digits = zeroed<int>(1);
  cudaStreamCreate(&s); cudaStreamCreate(&t); cudaEventCreate(&e);
  static int* pinned; cudaMallocHost(&pinned, 4);
  auto forked = [](int digit) {
    return captured([&] {
      append<<<1, 1, 0, s>>>(digits, 1);
      cudaEventRecord(e, s); cudaStreamWaitEvent(t, e); append<<<1, 1, 0, t>>>(digits, digit);
      cudaEventRecord(e, t); cudaStreamWaitEvent(s, e);
      cudaMemcpyAsync(pinned, digits, 4, cudaMemcpyDefault, s);
      cudaLaunchHostFunc(s, [](void*) { *pinned = 10 * *pinned + 3; }, 0);
      cudaMemcpyAsync(digits, pinned, 4, cudaMemcpyDefault, s);
    });
  };
  cudaGraph_t graph = forked(2);
  V("capture_runs_nothing", fetch(digits));
  cudaGraphGetNodes(graph, 0, &count); V("nodes", count);
  cudaGraphGetEdges(graph, 0, 0, 0, &count); V("edges", count);
  cudaGraphExec_t instance = instance_of(graph); cudaGraphExecUpdateResultInfo info;
  V("captured", launched(instance));
  S("update", cudaGraphExecUpdate(instance, forked(7), &info)); V("updated", launched(instance));
  S("update_topology", cudaGraphExecUpdate(instance, captured([] { append<<<1, 1, 0, s>>>(digits, 1); }), &info));
  V("update_topology_result", info.result);
  during("graph_launch", [&] { return cudaGraphLaunch(instance, s); });
  misuse();
  explicit_nodes();
  memory_and_conditions();
}
