"""Hides the differences between classic TensorRT 10 and 11, and TensorRT-RTX."""

import importlib
import importlib.util
import logging
from collections import deque
from functools import cache
from pathlib import Path
from typing import Any, Literal

from darknet2trt.compiler.graph import Graph
from darknet2trt.compiler.passes.split_strided_dilation import split_strided_dilation
from darknet2trt.engine import cuda, install_hints
from darknet2trt.errors import MachineError, format_option
from darknet2trt.options import Precision, ReorgMethod, Target, TensorRTVariant
from darknet2trt.storage import cache as disk_cache

log = logging.getLogger(__name__)

MODULES = {TensorRTVariant.CLASSIC: "tensorrt", TensorRTVariant.RTX: "tensorrt_rtx"}
PRODUCTS = {TensorRTVariant.CLASSIC: "TensorRT", TensorRTVariant.RTX: "TensorRT-RTX"}


class TensorRT:
    """An imported TensorRT module (`api`), and a logger that records its errors."""

    def __init__(self, variant: TensorRTVariant) -> None:
        self.variant = variant
        try:
            self.api = importlib.import_module(MODULES[variant])
        except (ImportError, OSError) as error:
            cause = f"{PRODUCTS[variant]} cannot be imported: {error}"
            raise MachineError(
                cause, install_hints.get_tensorrt_hint(variant, cuda.get_driver_cuda_major())
            ) from None
        self.version: str = self.api.__version__
        self.release = tuple(map(int, self.version.split(".")[:2]))
        if variant is TensorRTVariant.CLASSIC and self.release < (10, 3):
            raise MachineError(
                f"{self} is too old: 10.3 or later is required",
                install_hints.get_tensorrt_hint(variant, cuda.get_driver_cuda_major()),
            )
        self._errors: deque[str] = deque(maxlen=5)
        self.logger = self._create_logger()

    def __str__(self) -> str:
        return f"{PRODUCTS[self.variant]} {self.version}"

    def _create_logger(self) -> Any:
        logger_base_class, errors = self.api.ILogger, self._errors

        class Logger(logger_base_class):  # type: ignore[misc, valid-type]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(logger_base_class.Severity.ERROR):
                    errors.append(message.strip())

        return Logger()

    def clear_errors(self) -> None:
        """Discard the logged errors."""
        self._errors.clear()

    def create_error(self, summary: str, fix: str) -> MachineError:
        """Return an error with `summary` and the logged errors, and clear them.

        Many TensorRT calls return None or False, and give the reason only to the logger.
        """
        reasons = "".join(f"\n  {message}" for message in self._errors)
        self._errors.clear()
        if "out of memory" in reasons.lower() or "outofmemory" in reasons.lower():
            return cuda.create_out_of_memory_error()
        return MachineError(f"{self} {summary}{reasons}", fix)

    def create_object(self, class_name: Literal["Builder", "Runtime"]) -> Any:
        """Return a new TensorRT Builder or Runtime that uses this logger."""
        try:
            return getattr(self.api, class_name)(self.logger)
        except TypeError:  # the bindings raise this if CUDA initialization fails
            raise self.create_error(
                "could not initialize CUDA", "run `darknet2trt doctor`"
            ) from None

    def legalize_graph(self, graph: Graph) -> Graph:
        """Rewrite the layers of `graph` that this release accepts but does not support."""
        return split_strided_dilation(graph) if self.variant is TensorRTVariant.RTX else graph

    def create_network(self, builder: Any) -> Any:
        """Return an empty, strongly typed network definition."""
        # TensorRT 10 needs the flag. Later releases are always strongly typed, and may remove it.
        flag = getattr(self.api.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
        return builder.create_network(0 if flag is None else 1 << int(flag))

    def create_config(self, builder: Any, target: Target) -> Any:
        """Return a builder config with TF32 disabled. Only TensorRT-RTX uses `target`."""
        config = builder.create_builder_config()
        config.clear_flag(self.api.BuilderFlag.TF32)
        if self.variant is TensorRTVariant.CLASSIC:
            return config
        config.set_flag(self.api.BuilderFlag.REQUIRE_USER_ALLOCATION)  # needed for CUDA graphs
        if target is not Target.PORTABLE:
            config.num_compute_capabilities = 1
            config.set_compute_capability(getattr(self.api.ComputeCapability, target.name), 0)
        return config

    def check_build_options(self, precision: Precision, reorg: ReorgMethod) -> None:
        """Raise MachineError if this release does not support `precision` or `reorg`."""
        if self.variant is TensorRTVariant.CLASSIC:
            return
        install_hint = install_hints.get_tensorrt_hint(
            TensorRTVariant.CLASSIC, cuda.get_driver_cuda_major()
        )
        classic_tensorrt_hint = (
            f"{install_hint}, and build on the GPU with {format_option('tensorrt', 'classic')}"
        )
        if reorg is ReorgMethod.PLUGIN:
            raise MachineError(
                f"{self} has no plugins; they need classic TensorRT",
                f"remove {format_option('reorg', 'plugin')}, which does not affect results, "
                f"or {classic_tensorrt_hint}",
            )
        if precision is Precision.INT8 and self.release < (1, 7):
            cause = f"{self} has no INT8 convolution; that needs classic TensorRT"
            raise MachineError(
                cause, f"{classic_tensorrt_hint}. On an RTX card, TensorRT-RTX 1.7 works too"
            )

    def create_context_factory(
        self, engine: Any, kernel_cache_path: Path | None
    ) -> "ContextFactory":
        """Return a factory for `engine`. TensorRT-RTX caches kernels at `kernel_cache_path`."""
        if self.variant is TensorRTVariant.CLASSIC:
            return ContextFactory(engine)
        return _RtxContextFactory(engine, self, kernel_cache_path)


class ContextFactory:
    """Creates an engine's execution contexts. Destroy all of them before calling `close`."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def create_context(self) -> Any:
        """Return a new `IExecutionContext`, or None on failure."""
        return self._engine.create_execution_context()

    def save_kernels(self) -> None:
        """Do nothing: classic TensorRT stores all kernels in the plan, so none needs caching."""

    def close(self) -> None:
        """Release the TensorRT objects."""
        del self._engine


class _RtxContextFactory(ContextFactory):
    """TensorRT-RTX compiles kernels when a context is created, so they are cached on disk."""

    def __init__(self, engine: Any, tensorrt: TensorRT, kernel_cache_path: Path | None) -> None:
        super().__init__(engine)
        self._cache_path = kernel_cache_path
        self._config = engine.create_runtime_config()
        # By default a dynamic batch starts on slow fallback kernels, which a CUDA graph would
        # capture permanently.
        strategies = tensorrt.api.DynamicShapesKernelSpecializationStrategy
        self._config.dynamic_shapes_kernel_specialization_strategy = strategies.EAGER
        self._runtime_cache = self._config.create_runtime_cache()
        self._cached_data = disk_cache.read_entry(kernel_cache_path) if kernel_cache_path else None
        if self._cached_data and not self._runtime_cache.deserialize(self._cached_data):
            tensorrt.clear_errors()
        self._config.set_runtime_cache(self._runtime_cache)

    def create_context(self) -> Any:
        return self._engine.create_execution_context(self._config)

    def save_kernels(self) -> None:
        serialized_cache = self._runtime_cache.serialize()
        if (
            self._cache_path
            and serialized_cache is not None
            and (cache_bytes := bytes(serialized_cache)) != self._cached_data
        ):
            disk_cache.write_entry(self._cache_path, cache_bytes)

    def close(self) -> None:
        # Destroy each object before its parent. The bindings do not enforce that order.
        del self._runtime_cache
        del self._config
        super().close()


@cache
def load_tensorrt(variant: TensorRTVariant) -> TensorRT:
    """Import `variant` once. Raises MachineError if it is missing or too old."""
    return TensorRT(variant)


def is_installed(variant: TensorRTVariant) -> bool:
    return importlib.util.find_spec(MODULES[variant]) is not None


def select_for_building(variant: TensorRTVariant | None = None) -> TensorRT:
    """Load the TensorRT `variant` for a build.

    The default is classic TensorRT if it is installed and a GPU exists, else TensorRT-RTX.
    """
    if install_hints.get_jetpack_version():
        variant = variant or TensorRTVariant.CLASSIC
    if variant is None and is_installed(TensorRTVariant.CLASSIC) and cuda.get_device_count():
        try:
            return load_tensorrt(TensorRTVariant.CLASSIC)
        except MachineError as error:
            log.warning("%s; using TensorRT-RTX", error.cause)
    tensorrt = load_tensorrt(variant or TensorRTVariant.RTX)
    if (
        tensorrt.variant is TensorRTVariant.CLASSIC
        and not install_hints.get_jetpack_version()
        and not cuda.get_device_count()
    ):
        fix = (
            "build on the machine that will run the engine, "
            f"or use {format_option('tensorrt', 'rtx')}"
        )
        raise MachineError("classic TensorRT needs a GPU to build, but none was found", fix)
    return tensorrt


def select_for_loading(variant: TensorRTVariant, version: str, plan_name: str) -> TensorRT:
    """Load `variant`, and check that it can deserialize a plan built by its `version`.

    `plan_name` identifies the plan in error messages.
    """
    built_by = f"{plan_name} was built by {PRODUCTS[variant]} {version}"
    fix = "rebuild the engine on this machine, or install that release"
    if not is_installed(variant):
        raise MachineError(f"{built_by}, which is not installed", fix)
    tensorrt = load_tensorrt(variant)
    if version.split(".")[:2] != tensorrt.version.split(".")[:2]:
        raise MachineError(f"{built_by}, which {tensorrt} cannot load", fix)
    return tensorrt
