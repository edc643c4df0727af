"""Domain adaptation methods that align the features of sources and target."""
