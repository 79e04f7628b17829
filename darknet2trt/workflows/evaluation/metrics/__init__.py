"""Run a model on a dataset, and compute its accuracy."""
