"""Save launches of a program that runs on a real GPU, through CUPTI. Nothing here needs the engine."""
