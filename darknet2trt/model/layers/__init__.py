"""Layer definitions: the keys, output shape and weights of each cfg section.

Defining a Layer subclass registers it. The re-exports below are only a convenience.
"""

from darknet2trt.model.layers import yolor
from darknet2trt.model.layers.heads import (
    AnchoredHead,
    Detection,
    GaussianYolo,
    Head,
    Region,
    Yolo,
)
from darknet2trt.model.layers.layer import NETWORK_INPUT, Array, Blur, Epsilon, Layer, Shape
from darknet2trt.model.layers.merge import Route, Sam, ScaleChannels, Shortcut
from darknet2trt.model.layers.parameterless import (
    Activation,
    Contrastive,
    Cost,
    Dropout,
    Identity,
    L2Norm,
    Logistic,
    Normalization,
    Softmax,
)
from darknet2trt.model.layers.pooling import AvgPool, ChannelMaxPool, LocalAvgPool, MaxPool
from darknet2trt.model.layers.reshape import Crop, Focus, Reorg, Reorg3d, ReorgMode, Upsample
from darknet2trt.model.layers.trainable import (
    BatchNorm,
    Connected,
    Convolutional,
    Deconvolutional,
    Implicit,
    Local,
    Normalized,
)
from darknet2trt.model.layers.window import Window

__all__ = [
    "NETWORK_INPUT",
    "Activation",
    "AnchoredHead",
    "Array",
    "AvgPool",
    "BatchNorm",
    "Blur",
    "ChannelMaxPool",
    "Connected",
    "Contrastive",
    "Convolutional",
    "Cost",
    "Crop",
    "Deconvolutional",
    "Detection",
    "Dropout",
    "Epsilon",
    "Focus",
    "GaussianYolo",
    "Head",
    "Identity",
    "Implicit",
    "L2Norm",
    "Layer",
    "Local",
    "LocalAvgPool",
    "Logistic",
    "MaxPool",
    "Normalization",
    "Normalized",
    "Region",
    "Reorg",
    "Reorg3d",
    "ReorgMode",
    "Route",
    "Sam",
    "ScaleChannels",
    "Shape",
    "Shortcut",
    "Softmax",
    "Upsample",
    "Window",
    "Yolo",
    "yolor",
]
