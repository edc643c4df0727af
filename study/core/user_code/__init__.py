"""Loads a user's own code: methods, functions, kinds of data, backbones and metrics.

`code` defines what is stored of it. `loader` runs it and notes the files that it uses, with the
help of `hooks` and `own_files`. `versions` decides which version a study file names, and `trust`
whether stored code may run. `run_folder` and `spawned` serve training functions.
"""
