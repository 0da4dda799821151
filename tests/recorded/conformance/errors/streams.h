// Streams, events, and operations on words.
P(create_stream_null, cudaStreamCreate(nullptr))
DO(destroy_default_streams, show(cudaStreamDestroy(nullptr), cudaStreamDestroy(cudaStreamLegacy), cuStreamDestroy(CU_STREAM_PER_THREAD)))
P(stream_flags_null, cudaStreamGetFlags(s, nullptr))
P(stream_context_null, cuStreamGetCtx(s, nullptr))
EACH(set_each_stream_attribute, 0, 16, auto a = attribute(v, v == cudaLaunchAttributeSynchronizationPolicy); cudaStreamSetAttribute(stream(), a.id, &a.val))
EACH(get_each_stream_attribute, 0, 16, auto a = attribute(v); cudaStreamGetAttribute(s, a.id, &a.val))
EACH(stream_sync_policies, 0, 5, auto a = attribute(cudaLaunchAttributeSynchronizationPolicy, v); cudaStreamSetAttribute(stream(), a.id, &a.val))
DO(stream_default_attributes, for (int id : {3, 8, 9, 10}) { auto a = attribute(id); cudaStreamGetAttribute(s, a.id, &a.val); show(a.val.priority); })
DO(stream_priority_by_attribute, auto x = stream(); auto a = attribute(cudaLaunchAttributePriority, -99); show(cudaStreamSetAttribute(x, a.id, &a.val)); cudaStreamGetPriority(x, &number); show(number))
static int window(float ratio, int hit, int miss) {
  cudaStreamAttrValue v = {}; v.accessPolicyWindow = {d, 4096, ratio, (cudaAccessProperty)hit, (cudaAccessProperty)miss};
  return cudaStreamSetAttribute(stream(), cudaStreamAttributeAccessPolicyWindow, &v);
}
EACH(window_hit_properties, 0, 3, window(1, v, 0))
EACH(window_miss_properties, 0, 3, window(1, 0, v))
P(window_ratio_negative, window(-1, 0, 0))
P(host_function_null, cudaLaunchHostFunc(s, nullptr, nullptr))
DO(null_event, float ms; show(cudaEventRecord(nullptr, s), cudaEventQuery(nullptr), cudaEventSynchronize(nullptr), cudaEventDestroy(nullptr), cudaStreamWaitEvent(s, nullptr), cudaEventElapsedTime(&ms, nullptr, nullptr)))
P(elapsed_into_null, auto e = event(); cudaEventRecord(e, s); cudaEventSynchronize(e); cudaEventElapsedTime(nullptr, e, e))
P(elapsed_without_timing, float ms; auto e = event(2); cudaEventRecord(e, s); cudaEventSynchronize(e); cudaEventElapsedTime(&ms, e, e))
P(write_value_misaligned, cuStreamWriteValue64(s, dp + 4, 0, 0))
P(wait_value_flush, cuStreamWriteValue32(s, dp, 1, 0); cuStreamWaitValue32(s, dp, 1, CU_STREAM_WAIT_VALUE_FLUSH))
DO(word_batch_sizes, static CUstreamBatchMemOpParams ops[257]; for (auto &op : ops) op.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, dp};
   for (int n : {0, 255, 256, 257}) show(cuStreamBatchMemOp(s, n, ops, 0)))
P(word_batch_operation_99, CUstreamBatchMemOpParams op = {}; op.writeValue = {(CUstreamBatchMemOpType)99, dp}; cuStreamBatchMemOp(s, 1, &op, 0))
P(attach_device_memory, cudaStreamAttachMemAsync(s, d, 0, cudaMemAttachSingle))
