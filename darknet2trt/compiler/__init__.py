"""Lower a model to a graph of primitive ops, and emit that graph as TensorRT or ONNX."""
