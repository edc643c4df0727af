"""Builds the tables, figures and numbers of a paper, as its paper file names them."""
