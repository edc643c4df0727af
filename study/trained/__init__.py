"""What can be done with a finished run: predict with it, export it, and train it again."""
