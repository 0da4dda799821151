"""Predict the cycles of a launch: record what each warp executes, and replay that on a model of the GPU."""
