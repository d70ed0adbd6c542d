"""Numba kernels. They take float32 arrays whose shapes the caller has checked."""
