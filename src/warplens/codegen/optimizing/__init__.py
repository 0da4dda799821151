"""The last tier of code, for kernels that run long: it knows the block's size and guesses at registers' shapes."""
