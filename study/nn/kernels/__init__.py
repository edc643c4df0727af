"""Provides C kernels that speed up layers, random draws and the optimiser step on the CPU.

PyTorch applies each operation to the whole stack in turn, so the data passes through main memory. A
kernel applies all operations to one run, which stays in the cache. Kernels run only inside
`library.using_kernels`. Their values and derivatives of any order equal PyTorch's up to rounding.
"""
