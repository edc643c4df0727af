"""Kinds of data whose files hold rows of features."""
