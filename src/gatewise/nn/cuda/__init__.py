"""Triton kernels and CUDA graphs. Each is used only after `backend.proven` has tried it."""
