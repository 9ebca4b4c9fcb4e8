"""Between methods and kernels: pooling sources, their votes, and matching their classes."""
