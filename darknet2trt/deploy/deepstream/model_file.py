"""The ONNX file or plan that nvinfer loads."""

import hashlib
from dataclasses import dataclass

from darknet2trt.compiler.pipeline import build_fp32_graph, build_graph_and_fp32_layers
from darknet2trt.deploy.deepstream.padding import replace_padding
from darknet2trt.deploy.model_artifact import ModelArtifact
from darknet2trt.model.layers import NETWORK_INPUT
from darknet2trt.options import Batch, Precision, ResizeMode

MAX_BATCH_SIZE = 1024


@dataclass(frozen=True)
class ModelFile:
    """The contents and file extension of the model that nvinfer loads."""

    contents: bytes
    suffix: str
    fp32_layer_names: tuple[str, ...] = ()
    """The TensorRT layers that must stay in FP32 when nvinfer builds in FP16."""

    @property
    def name(self) -> str:
        # nvinfer caches engines by file name, so the name includes a hash of the contents.
        return f"model-{hashlib.sha256(self.contents).hexdigest()[:12]}.{self.suffix}"


def create_model_file(artifact: ModelArtifact) -> ModelFile:
    """Return `artifact`'s plan, or its network as ONNX with nvinfer's padding replaced.

    An FP16 model is written in FP32, because most DeepStream releases ignore ONNX tensor types.
    """
    network = artifact.source
    if isinstance(network, bytes):
        return ModelFile(network, "engine")
    from darknet2trt.compiler.emitters.onnx import convert_to_onnx  # onnx is slow to import

    fp32_layers: set[int] = set()
    if artifact.build_config.precision is Precision.FP16:
        graph, fp32_layers = build_graph_and_fp32_layers(network, artifact.build_config)
        fp32_layers.add(NETWORK_INPUT)  # padding detection counts pixels
    else:
        graph = build_fp32_graph(network, artifact.build_config)
    if artifact.signature.fit is ResizeMode.LETTERBOX:
        graph = replace_padding(graph, artifact.signature)
    # nvinfer builds for batch sizes from 1 to batch-size, so the batch axis is dynamic.
    model = convert_to_onnx(graph, Batch(1, 1, MAX_BATCH_SIZE))
    fp32_name_prefixes = tuple(f"layer{layer_index}/" for layer_index in fp32_layers)
    # TensorRT's parser creates one layer per node and per constant, with the same name.
    constants = [tensor for tensor in model.graph.initializer if tensor.data_type == tensor.FLOAT]
    tensorrt_layer_names = [proto.name for proto in (*model.graph.node, *constants)]
    fp32_layer_names = tuple(
        name for name in tensorrt_layer_names if name.startswith(fp32_name_prefixes)
    )
    return ModelFile(model.SerializeToString(), "onnx", fp32_layer_names)
