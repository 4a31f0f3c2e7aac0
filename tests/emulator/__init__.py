"""Runs the CUDA kernels and their launch code on the CPU, under sanitizers."""
