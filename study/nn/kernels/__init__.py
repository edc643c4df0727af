"""Faster forms of the stacked layers, the random draws and the optimiser's step for the CPU, in C.

PyTorch takes a whole stack through each operation in turn, and so through main memory. A kernel
takes one run through all of them. Kernels run only inside `library.using_kernels`, and give
PyTorch's values and derivatives, of any order, to rounding.
"""
