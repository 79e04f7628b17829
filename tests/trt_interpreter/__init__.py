"""Read a network definition back from TensorRT, and interpret it in NumPy.

No module here imports darknet2trt, so a bug in the package cannot also affect the expected values.
"""
