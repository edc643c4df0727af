"""Trains an ordinary PyTorch module, which is written for one run, as a stack.

`module.Stacked` calls it through `torch.func.vmap`. Meanwhile `operations` replaces some of
PyTorch's functions: `noise` has those that draw random numbers, and `layers` and `sequences` have
faster forms of common layers. `per_domain` has a batch norm that knows the domains.
"""
