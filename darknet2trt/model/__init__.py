"""Load model files into validated, typed layers. No inference and no TensorRT imports."""
