"""Numba kernels. `launch` is the way in."""
