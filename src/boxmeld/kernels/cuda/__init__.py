"""Triton kernels. `launch` is the way in.

One program works through one group (a class in an image), so programs share no memory but the
fault bits. Inside a program, whatever passes through global memory is fenced by a barrier.
"""
