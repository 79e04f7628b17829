"""Inference on images: the Detector, and its CPU and CUDA backends."""
