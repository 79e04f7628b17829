"""File input, atomic output, the overwrite policy and the disk cache."""
