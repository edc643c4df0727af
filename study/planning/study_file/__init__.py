"""Reads a study file and validates all that can be checked without its data or its methods.

`bundled` finds the file, `document` parses its YAML, and `spec` validates it, with the help of
`validation`, `grid` and `ranges`. Nothing here imports torch.
"""
