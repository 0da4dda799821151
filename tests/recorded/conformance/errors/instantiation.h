// Mistakes that a graph takes at first. None of these graphs is launched.
#define INSTANTIATED(...) auto g = GRAPH(show(__VA_ARGS__)); show(cudaGraphInstantiate(&exec, g, 0))
DO(instance_filling_pageable, INSTANTIATED(cudaMemsetAsync(pageable, 0, 4, s)))
DO(instance_filling_past_allocation, INSTANTIATED(cudaMemsetAsync(d + (4 << 20) - 4, 0, 8, s)))
P(fill_node_past_allocation, cudaMemsetParams f = {d + (4 << 20) - 4, 0, 0, 1, 8, 1}; cudaGraphAddMemsetNode(&node, graph(), nullptr, 0, &f))
DO(free_node_after_destroying_the_first, auto g = graph(), h = graph(); add_allocation(g); cudaGraphAddMemFreeNode(&node, h, nullptr, 0, ptr); cudaGraphDestroy(h); show(cudaGraphAddMemFreeNode(&node, graph(), nullptr, 0, ptr)))
DO(condition_after_destroying_its_node, auto g = graph(); add_conditional(g); show(cudaGraphDestroyNode(node), cudaGraphInstantiate(&exec, g, 0)))
DO(word_operation_in_body, auto g = graph(); add_conditional(g); cudaStreamBeginCaptureToGraph(s, body, nullptr, nullptr, 0, cudaStreamCaptureModeRelaxed);
   show(cuStreamWriteValue32(s, dp, 0, 0), end(), cudaGraphInstantiate(&exec, g, 0)))
DO(array_copy_in_body, auto g = graph(); auto a = array(4, 4); add_conditional(g); cudaStreamBeginCaptureToGraph(s, body, nullptr, nullptr, 0, cudaStreamCaptureModeRelaxed);
   show(cudaMemcpy2DToArrayAsync(a, 0, 0, pinned, 16, 16, 4, H2D, s), end(), cudaGraphInstantiate(&exec, g, 0)))
DO(free_node_in_body, auto g = graph(); add_allocation(graph()); add_conditional(g); show(cudaGraphAddMemFreeNode(&node, body, nullptr, 0, ptr), cudaGraphInstantiate(&exec, g, 0)))
DO(update_with_cycle, PAIR; cudaGraphAddDependencies(g, &a, &b, nullptr, 1); cudaGraphAddDependencies(g, &b, &a, nullptr, 1); auto h = one_kernel(); add_kernel(h); update(h, g))
DO(update_contiguous_rows, update(GRAPH(cudaMemcpy2DAsync(d, 64, d + 8192, 64, 64, 2, ANY, s)), GRAPH(cudaMemcpy2DAsync(d + 512, 64, d + 8192, 64, 64, 2, ANY, s))))
DO(update_twice_from_allocating, auto g = ALLOCATING(64); auto e = instance(ALLOCATING(64)); cudaGraphExecUpdateResultInfo i; show(cudaGraphExecUpdate(e, g, &i), cudaGraphInstantiate(&exec, g, 0)))
DO(dependent_launch_after_fill, auto g = GRAPH(cudaMemsetAsync(d, 0, 4, s); show(launch(attribute(cudaLaunchAttributeProgrammaticStreamSerialization, 1))));
   cudaGraphEdgeData e = {}; size = 1; show(cudaGraphGetEdges(g, &node, &node, &e, &size), e.type))
DO(captured_stream_priority, cudaStreamCreateWithPriority(&new_stream, 1, -2); cudaStreamBeginCapture(new_stream, cudaStreamCaptureModeRelaxed); empty<<<1, 1, 0, new_stream>>>();
   cudaStreamEndCapture(new_stream, &new_graph); auto a = attribute(cudaLaunchAttributePriority); show(cudaGraphKernelNodeGetAttribute(root(new_graph), a.id, &a.val), a.val.priority))
P(rows_of_huge_pitch, UNRUN(cudaMemcpy2DAsync(d, 64, pageable, 1ull << 32, 4, 2, H2D, s)))
