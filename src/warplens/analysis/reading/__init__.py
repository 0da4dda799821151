"""Decompile a kernel for people to read, into statements whose values are expressions over its inputs."""
