"""Step 1 of reading data: every layout of files becomes one `Index`."""
