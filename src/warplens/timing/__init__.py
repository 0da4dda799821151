"""Predict the cycles of a launch: record what each warp executes, and replay that on a model of the GPU.

The launch runs once, on one host thread. In the replay, each SM has four schedulers. A scheduler keeps to its warp
while it can, and otherwise takes the oldest. These things are modelled:

- Issue: stall counts, yield, scoreboards, `DEPBAR`, each pipe's rate, register banks and reuse, taken branches, and
  barriers with their rate.
- Asynchronous work: `cp.async`; bulk and tensor copies, and multicast; `wgmma`, with a queue that lets its warp go on,
  and with its reads of shared memory; and waits for mbarriers, however often they were tried on the host.
- Waits: a loop that only polls repeats until the updates that it needs have come, and a scan looks back until it finds
  a total. Also `nanosleep`, a cluster's barrier, and other blocks' shared memory.
- Claimed work: if a loop takes its tasks from a global counter, a whole wave runs together on the host, so that its
  blocks share the tasks.
- Code and constants: fetching ahead, the capacity of the caches for code, and the first use of each line of constants
  or parameters on each SM.
- The clock: a GPC whose tensor cores work runs at a lower clock, while L2 and DRAM keep their speed.
- Memory: bank conflicts in shared memory and in L1; sectors and requests; the capacities of L1 and L2; each level's
  latency and bandwidth; L2's rate of requests; misses that complete in order; the tail of DRAM's latency, and its
  growth with the load; partly written sectors; reads that neighbouring SMs share; atomics, by type and by slice of L2.
- The launch: occupancy, the rate at which blocks start, and the fixed cost.

`python -m tools generate timing-parameters` fits each parameter to its own microbenchmark in
tests/recorded/timing/micro, and to no other kernel. The remaining microbenchmarks only test the model.
"""
