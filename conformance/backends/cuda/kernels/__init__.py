"""Kernels of the kind that a compiler such as XLA emits, and the code that plans, compiles and launches them."""
