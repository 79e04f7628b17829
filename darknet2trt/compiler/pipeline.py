"""Lower a Network and run the passes that produce the graph to emit."""

import logging
from dataclasses import dataclass

from darknet2trt.compiler.graph import Graph
from darknet2trt.compiler.lowering import lower_network
from darknet2trt.compiler.passes.convert_fp16 import convert_to_fp16, find_layers_with_large_weights
from darknet2trt.compiler.passes.fold_batchnorm import fold_batchnorm
from darknet2trt.compiler.passes.fp16_overflow import find_fp32_only_layers, find_overflowing_layers
from darknet2trt.compiler.passes.pad_channels import pad_channels_to_block_size
from darknet2trt.compiler.passes.rewrite_mish import expand_softplus, rewrite_mish_with_sigmoid
from darknet2trt.compiler.passes.rewrites import REWRITES
from darknet2trt.compiler.passes.winograd import apply_winograd
from darknet2trt.compiler.quantization.calibration_table import RECALIBRATE_HINT, Calibration
from darknet2trt.compiler.quantization.insert_qdq import apply_calibration
from darknet2trt.errors import InputError, format_option
from darknet2trt.model.network import Network
from darknet2trt.options import Precision, ReorgMethod, Rewrite

log = logging.getLogger(__name__)

SPEED_PASSES = (fold_batchnorm, expand_softplus)


@dataclass(frozen=True)
class BuildConfig:
    """The options that determine the graph. An engine stores them, so that it can be rebuilt."""

    precision: Precision = Precision.FP32
    optimize: bool = True
    reorg: ReorgMethod = ReorgMethod.SHUFFLE
    rewrites: tuple[Rewrite, ...] = ()
    calibration: Calibration | None = None
    """The calibration table. Required for INT8."""

    def __post_init__(self) -> None:
        if self.precision is Precision.INT8 and self.rewrites:
            raise InputError(
                f"INT8 supports no rewrites, got {', '.join(map(str, self.rewrites))}: a rewrite "
                "replaces the convolutions that INT8 is calibrated for",
                f"omit the rewrites, or use {format_option('precision', 'fp16')}",
            )


def build_graph(network: Network, config: BuildConfig) -> Graph:
    """Return the graph for `network` in the precision of `config`."""
    if config.precision is Precision.FP32:
        return build_fp32_graph(network, config)
    return convert_to_fp16(*build_graph_and_fp32_layers(network, config))


def build_graph_and_fp32_layers(network: Network, config: BuildConfig) -> tuple[Graph, set[int]]:
    """Return the graph before FP16 conversion, and the layers that must stay in FP32.

    The layers that stay in FP32 only because they could overflow are logged.
    """
    log.info("Checking for FP16 overflow")
    overflowing_layers = find_overflowing_layers(
        network
    )  # before folding doubles the memory in use
    graph = build_fp32_graph(network, config)
    overflowing_layers |= find_layers_with_large_weights(graph)
    fp32_only_layers = find_fp32_only_layers(network)
    if layer_list := ", ".join(map(str, sorted(overflowing_layers - fp32_only_layers))):
        log.warning("these layers stay in FP32, as they could overflow FP16: %s", layer_list)
    return graph, fp32_only_layers | overflowing_layers


def build_cpu_graph(network: Network) -> Graph:
    """Return the FP32 graph optimized for ONNX Runtime on a CPU."""
    return apply_winograd(
        pad_channels_to_block_size(
            rewrite_mish_with_sigmoid(fold_batchnorm(lower_network(network)))
        )
    )


def build_onnx_graph(network: Network, config: BuildConfig) -> Graph:
    """Return the graph to export as an ONNX file."""
    # ONNX Runtime fuses FP16 Q/DQ into operators that reject FP16, so INT8 graphs use FP32.
    return (build_fp32_graph if config.calibration else build_graph)(network, config)


def build_fp32_graph(network: Network, config: BuildConfig) -> Graph:
    """Lower `network`, and apply every pass that `config` selects except FP16 conversion."""
    graph = lower_network(network, use_plugin=config.reorg is ReorgMethod.PLUGIN)
    if config.precision is Precision.INT8:
        if not config.calibration:
            raise InputError("INT8 needs calibration data, got none", RECALIBRATE_HINT)
        graph = apply_calibration(fold_batchnorm(graph), config.calibration)
    for speed_pass in SPEED_PASSES if config.optimize else ():
        graph = speed_pass(graph)
    for name, rewrite in REWRITES.items():
        graph = rewrite(graph) if name in config.rewrites else graph
    return graph
