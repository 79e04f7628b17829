"""Run a Graph or an ONNX file on the CPU with ONNX Runtime."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from darknet2trt.compiler.graph import INPUT_NAME, Graph
from darknet2trt.compiler.graph.ops import Values
from darknet2trt.errors import InputError, MachineError
from darknet2trt.model.layers import Array
from darknet2trt.options import Batch
from darknet2trt.parallel import get_allowed_core_count

InferFunction = Callable[[Array], dict[str, Array]]
Session = Callable[[Mapping[str, Array]], dict[str, Array]]

_BOUNDED_SPIN_RELEASE = (1, 26)


class Program(NamedTuple):
    """A serialized ONNX model and its external weights, which are separate to avoid copies."""

    model: bytes
    weights: Mapping[str, Values]


def is_installed() -> bool:
    """Return True if ONNX Runtime is installed, without importing it."""
    return find_spec("onnxruntime") is not None


def require_onnxruntime() -> Any:
    """Import and return `onnxruntime`, or raise MachineError. Any build of it works.

    The import is deferred because the package is optional and slow to import.
    """
    try:
        import onnxruntime
    except ImportError as error:
        raise MachineError(
            f"ONNX Runtime is required, but `onnxruntime` cannot be imported: {error}",
            "install darknet2trt's `cpu` extra, or run `pip install onnxruntime`",
        ) from None
    return onnxruntime


def create_infer_function(graph: Graph) -> InferFunction:
    """Return a function that runs `graph` on a batch of images and returns its named outputs."""
    session = create_session(graph)
    return lambda images: session({INPUT_NAME: images})


def create_program(graph: Graph) -> Program:
    """Convert `graph` to a Program that accepts any batch size."""
    from darknet2trt.compiler.emitters.onnx import convert_to_onnx  # onnx is slow to import

    weights: dict[str, Values] = {}
    return Program(convert_to_onnx(graph, Batch(1, 1, 2), weights).SerializeToString(), weights)


def create_session(graph: Graph, threads: int | None = None) -> Session:
    """Convert `graph` to ONNX and open a session for it. See `open_session`."""
    require_onnxruntime()
    return open_session(create_program(graph), "the model", threads=threads)


def open_session(
    program: Program, model_name: str, *, threads: int | None = None, batch_size: int | None = None
) -> Session:
    """Load `program`, and return a function from named inputs to named outputs.

    `model_name` identifies the model in errors. `threads` defaults to all allowed cores.
    `batch_size`, if given, fixes the batch dimension.
    """
    session_options = _create_session_options(threads, batch_size)
    try:
        session = _create_inference_session(program, session_options)
    except Exception as error:  # ONNX Runtime's errors have no narrower base class
        if "bad_alloc" in str(error):
            raise MemoryError from None
        fix = "export it again, or upgrade ONNX Runtime"
        raise InputError(f"ONNX Runtime cannot load {model_name}: {error}", fix) from None
    output_names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(output_names, session.run(output_names, inputs), strict=True))


def measure_layer_times(
    program: Program, images: Array, thread_count: int | None, run_count: int
) -> dict[str, float]:
    """Return each cfg layer's mean time in milliseconds over `run_count` runs.

    Nodes are attributed to layers by the names that the ONNX emitter gave them.
    """
    with tempfile.TemporaryDirectory() as profile_directory:
        session_options = _create_session_options(thread_count, len(images))
        session_options.enable_profiling = True
        session_options.profile_file_prefix = str(Path(profile_directory, "profile"))
        session = _create_inference_session(program, session_options)
        for _ in range(1 + run_count):
            session.run(None, {INPUT_NAME: images})
        events = json.loads(Path(session.end_profiling()).read_bytes())
    warm_up_event = next(event for event in events if event["name"] == "model_run")
    milliseconds_by_layer: dict[str, float] = defaultdict(float)
    for event in events[events.index(warm_up_event) :]:
        if event["cat"] == "Node":
            match = re.search(r"layer(\d+)/", event["name"])
            milliseconds_by_layer[f"layer {match[1]}" if match else "layout changes"] += (
                event["dur"] / 1000 / run_count
            )
    return dict(milliseconds_by_layer)


def _create_session_options(thread_count: int | None, batch_size: int | None) -> Any:
    session_options = require_onnxruntime().SessionOptions()
    session_options.log_severity_level = 3
    # 0 selects ONNX Runtime's default, the machine's core count.
    session_options.intra_op_num_threads = thread_count or get_allowed_core_count() or 0
    if batch_size:
        session_options.add_free_dimension_override_by_name("batch", batch_size)
    else:
        # Otherwise each of many small sessions would keep its own memory arena.
        session_options.enable_cpu_mem_arena = not thread_count
    session_options.add_session_config_entry("session.disable_quant_qdq", "1")  # do not fuse Q/DQ
    # A short spin-wait keeps threads ready between layers. A long one is very slow on busy cores.
    if tuple(map(int, require_onnxruntime().__version__.split(".")[:2])) >= _BOUNDED_SPIN_RELEASE:
        session_options.add_session_config_entry("session.intra_op.spin_duration_us", "200")
    else:
        session_options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return session_options


def _create_inference_session(program: Program, session_options: Any) -> Any:
    onnxruntime = require_onnxruntime()
    weight_values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, program.weights.values()))
    if weight_values:
        session_options.add_external_initializers(list(program.weights), weight_values)
    session = onnxruntime.InferenceSession(program.model, session_options, ["CPUExecutionProvider"])
    session.referenced_weights = weight_values  # keep alive: some releases do not copy them
    return session
