"""Image and video input, and output as tables, JSON, labels and annotated images."""
