"""Step 2 of reading data: the content of one file, as cells, arrays or pixels."""
