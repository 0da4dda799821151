"""warplens as the GPU of an unchanged program: CUDA's driver and runtime libraries, and a Triton driver."""
