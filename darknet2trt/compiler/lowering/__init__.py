"""Lower a network's layers to an unoptimized graph of primitive ops, including box decoding."""

from darknet2trt.compiler.lowering.network import lower_network

__all__ = ["lower_network"]
