"""Triton Inference Server exports: the network alone, or the complete Detector."""
