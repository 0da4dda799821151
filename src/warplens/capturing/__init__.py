"""Save launches of a program that runs on a real GPU, through CUPTI. Capturing needs neither LLVM nor the emulator."""
