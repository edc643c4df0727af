"""Step 3 of reading data: the checks that tables, features and images all go through."""
