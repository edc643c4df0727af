"""Faster forms of the stacked MLP, the splines and the optimiser's step for the CPU, in C.

PyTorch takes a whole stack through each operation in turn, and so through main memory. These take
one run through all operations. Where they cannot be used, PyTorch gives the same to rounding.
"""
