"""Emit a Graph as TensorRT or ONNX, one op at a time. No code here is specific to Darknet."""
