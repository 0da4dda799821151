"""The checks of a watched run: races, undefined values, bounds, barriers and member masks.

Before a run, `preanalysis` decides what must be tracked, and `instrument` and `instruction` add calls and shadow
registers to the kernel. During the run, that code calls the `@native` functions of this package, which keep their data
in the records of `state` and leave what they see as `reports`. Afterwards, `findings` turns the reports into
messages. `checker` ties the three phases together. Nothing here is locked: where `parallel` watches on several
threads, each has a checker of its own.

The race detector follows docs/memory-model.md. `order` and `views` keep happens-before, to which `warps`, `barriers`,
`fences`, `flags` and `asynchronous` add. `shared_log` and `global_log` defer the accesses that clearly conflict with
nothing. `races` takes the others to `compact` cells or to a `history`, and `conflicts` compares them with that.

A function named `on_...` is called by instrumented code or for a runtime event. Instrumented code passes the warp, the
`pc`, the mask of the executing lanes and then any scalar arguments. Values that differ between lanes are in
`warp.worker.operands`, and results go to `warp.worker.results`, each as rows of 32 words.
"""
