"""Compiles a Graph to a serialized engine, which TensorRT calls a plan."""

import logging
import threading
from contextlib import nullcontext
from functools import partial
from typing import Any

from darknet2trt import signals
from darknet2trt.compiler.emitters.tensorrt import NetworkEmitter, RejectedError
from darknet2trt.compiler.graph import INPUT_NAME, Graph
from darknet2trt.engine import plugin
from darknet2trt.engine.cuda import Device
from darknet2trt.engine.tensorrt_compat import TensorRT
from darknet2trt.errors import format_option
from darknet2trt.options import Batch, Target

log = logging.getLogger(__name__)


def _get_build_hint() -> str:
    return (
        f"try a smaller {format_option('batch')} or {format_option('size')}, "
        f"or {format_option('precision', 'fp32')}; otherwise please report the cfg"
    )


def define_network(graph: Graph, batch: Batch, tensorrt: TensorRT, builder: Any) -> NetworkEmitter:
    """Emit `graph` as a TensorRT network. The returned emitter holds it in `definition`."""
    definition = tensorrt.create_network(builder)
    emitter = NetworkEmitter(
        tensorrt.api, definition, batch, partial(plugin.create_plugin, tensorrt.api)
    )
    try:
        emitter.write(tensorrt.legalize_graph(graph))
    except RejectedError as error:
        raise tensorrt.create_error(f"rejected the {error}", _get_build_hint()) from None
    return emitter


def build_plan(
    graph: Graph,
    batch: Batch,
    tensorrt: TensorRT,
    device: Device | None = None,
    target: Target | None = None,
) -> memoryview:
    """Build `graph`, and return the serialized engine.

    Classic TensorRT builds for `device`. TensorRT-RTX builds for `target`, whose default covers
    `device`.
    """
    log.info("Building with %s", tensorrt)
    target = target or Target.get_default(device.capability if device else None)
    with device.activate() if device else nullcontext():
        return _build_serialized_network(graph, batch, tensorrt, target)


def _build_serialized_network(
    graph: Graph, batch: Batch, tensorrt: TensorRT, target: Target
) -> memoryview:
    builder = tensorrt.create_object("Builder")
    tensorrt.clear_errors()
    emitter = define_network(graph, batch, tensorrt, builder)
    builder_config = tensorrt.create_config(builder, target)
    if not batch.fixed_size:
        profile = builder.create_optimization_profile()
        shapes = [
            (batch_size, *graph.input.shape) for batch_size in (batch.min, batch.opt, batch.max)
        ]
        profile.set_shape(INPUT_NAME, *shapes)
        builder_config.add_optimization_profile(profile)
    # TensorRT ignores exceptions in callbacks, so the monitor cancels the build on Ctrl-C.
    with signals.defer_interrupts() as interrupt_event:
        monitor = _create_progress_monitor(tensorrt, interrupt_event)
        builder_config.progress_monitor = monitor
        plan = builder.build_serialized_network(emitter.definition, builder_config)
    if plan is None:
        raise tensorrt.create_error("could not build the engine", _get_build_hint())
    return memoryview(plan)


def _create_progress_monitor(tensorrt: TensorRT, interrupt_event: threading.Event) -> Any:
    step_counts: dict[str, int] = {}

    class ProgressMonitor(tensorrt.api.IProgressMonitor):  # type: ignore[misc, name-defined]
        def phase_start(self, phase: str, parent_phase: str | None, step_count: int) -> None:
            step_counts[phase] = step_count

        def phase_finish(self, phase: str) -> None:
            log.debug("%s: done", phase)

        def step_complete(self, phase: str, step_index: int) -> bool:
            log.debug("%s: %d of %d", phase, step_index + 1, step_counts[phase])
            return not interrupt_event.is_set()

    return ProgressMonitor()
