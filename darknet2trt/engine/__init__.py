"""Builds TensorRT engines, stores their manifests, and wraps the CUDA driver."""
