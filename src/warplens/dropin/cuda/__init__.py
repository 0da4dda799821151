"""CUDA's driver and runtime interfaces: thin layers over the model. Importing a module defines its functions."""
