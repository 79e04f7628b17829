"""Fakes TensorRT's runtime objects, and checks their CUDA contexts and destruction order."""

import ctypes
import itertools
import sys
import traceback
import weakref
from dataclasses import dataclass
from math import prod

import numpy as np

from tests.fake_cuda import plans
from tests.fake_cuda.library import EngineCallback, load_library, log_violation

_OUT_OF_MEMORY = 2
_TENSOR_ALIGNMENT = 256
_CACHED_KERNELS = b"kernels"


def _get_current_context():
    handle = ctypes.c_size_t()
    load_library().cuCtxGetCurrent(ctypes.byref(handle))
    return handle.value


@dataclass
class _Lifetime:
    """Records whether an object is destroyed, without holding a reference to it."""

    class_name: str
    is_destroyed: bool = False


class _TensorRTObject:
    """An object that must be destroyed before its `dependencies`, in its own CUDA context."""

    def __init__(self, api, logger, *dependencies):
        self._api = api
        self._logger = logger
        self._cuda_context = _get_current_context()
        self._lifetime = _Lifetime(type(self).__name__)
        self._dependency_lifetimes = [dependency._lifetime for dependency in dependencies]
        self._memory = ctypes.c_size_t()
        self._check_state("constructor")

    def __setattr__(self, name, value):
        assert name.startswith("_") or hasattr(type(self), name), f"{name} is not implemented"
        super().__setattr__(name, value)

    def _check_state(self, action):
        location = f"{self._lifetime.class_name}, {action}"
        if not self._cuda_context or _get_current_context() != self._cuda_context:
            log_violation(location, "its CUDA context is not current")
        for lifetime in self._dependency_lifetimes:
            if lifetime.is_destroyed:
                log_violation(location, f"its {lifetime.class_name} is already destroyed")

    def _log_error(self, message):
        self._logger.log(self._api.ILogger.Severity.ERROR, message)

    def _check_status(self, status):
        if status:
            reason = "out of memory" if status == _OUT_OF_MEMORY else f"error {status}"
            self._log_error(f"Cuda Runtime ({reason})")
        return not status

    def _allocate_memory(self, byte_count):
        """Allocate `byte_count` bytes of device memory, as weights and activations would."""
        return self._check_status(load_library().cuMemAlloc(ctypes.byref(self._memory), byte_count))

    def _destroy(self):
        self._lifetime.is_destroyed = True
        self._check_state("destructor")
        if self._memory and not load_library().cuCtxPushCurrent(self._cuda_context):
            load_library().cuMemFree(self._memory)
            load_library().cuCtxPopCurrent(None)

    def __del__(self, is_finalizing=sys.is_finalizing):
        if not is_finalizing():
            self._destroy()


class Runtime(_TensorRTObject):
    """A fake `IRuntime`."""

    def deserialize_cuda_engine(self, serialized_engine):
        self._check_state("deserializing")
        plan = plans.find_plan(serialized_engine)
        if plan is None:
            self._log_error("this plan was not built on the fake driver in this FAKE_CUDA_HOME")
            return None
        engine = Engine(self, plan)
        return engine if engine._allocate_memory(memoryview(serialized_engine).nbytes) else None


class Engine(_TensorRTObject):
    """A fake `ICudaEngine`."""

    def __init__(self, runtime, plan):
        super().__init__(runtime._api, runtime._logger, runtime)
        self._runtime = runtime  # kept alive, as in TensorRT's bindings
        self._plan = plan
        self._fixed_batch_size = plan.batch_sizes[0] if len(plan.batch_sizes) == 1 else None

    @property
    def num_io_tensors(self):
        return len(self._plan.shapes)

    def get_tensor_name(self, index):
        return list(self._plan.shapes)[index]

    def get_tensor_shape(self, name):
        return self._api.Dims([self._fixed_batch_size or -1, *self._plan.shapes[name]])

    def create_runtime_config(self):
        return Config(self._api, self._logger, self)

    def create_execution_context(self, runtime_config=None):
        self._check_state("creating a context")
        context = Context(self, runtime_config._get_dependencies() if runtime_config else [])
        activation_bytes = 8 * prod(self._plan.shapes[self._plan.input_name])
        return context if context._allocate_memory(activation_bytes) else None


class Config(_TensorRTObject):
    """A fake `IRuntimeConfig`."""

    _cache = None

    def _set_strategy(self, strategy):
        assert isinstance(strategy, self._api.DynamicShapesKernelSpecializationStrategy)

    dynamic_shapes_kernel_specialization_strategy = property(fset=_set_strategy)

    def create_runtime_cache(self):
        return Cache(self._api, self._logger, self)

    def set_runtime_cache(self, cache):
        self._cache = weakref.ref(cache)  # the bindings do not keep it alive
        return True

    def _get_dependencies(self):
        """Return the objects that must outlive a context created from this config."""
        if self._cache is None:
            return [self]
        if self._cache() is None:
            log_violation("Config, creating a context", "its Cache is already destroyed")
            return [self]
        return [self, self._cache()]


class Cache(_TensorRTObject):
    """A fake `IRuntimeCache`."""

    def serialize(self):
        self._check_state("serializing")
        return memoryview(_CACHED_KERNELS)

    def deserialize(self, blob):
        self._check_state("deserializing")
        return memoryview(blob) == _CACHED_KERNELS


class Context(_TensorRTObject):
    """A fake `IExecutionContext`."""

    def __init__(self, engine, dependencies):
        super().__init__(engine._api, engine._logger, engine, *dependencies)
        self._engine = engine  # kept alive, as in TensorRT's bindings
        self._plan = engine._plan
        self._batch_size = engine._fixed_batch_size
        self._addresses = {}
        self._job_ids = {}
        self._profiler = None
        self._has_run = False

    def _set_profiler(self, profiler):
        assert isinstance(profiler, self._api.IProfiler)
        self._profiler = profiler

    profiler = property(fset=_set_profiler)

    def set_input_shape(self, name, shape):
        assert isinstance(shape, tuple | list | self._api.Dims)
        plan, (batch_size, *input_dims) = self._plan, shape
        if (
            name != plan.input_name
            or batch_size not in plan.batch_sizes
            or (*input_dims,) != plan.shapes[name]
        ):
            self._log_error(f"{name} cannot have the shape {shape}")
            return False
        self._batch_size = batch_size
        self._has_run = False
        return True

    def get_tensor_shape(self, name):
        return self._api.Dims([self._batch_size or -1, *self._plan.shapes[name]])

    def set_tensor_address(self, name, memory):
        if name not in self._plan.shapes or int(memory) % _TENSOR_ALIGNMENT:
            self._log_error(f"{name} is unknown, or its address is not aligned")
            return False
        self._addresses[name] = int(memory)
        return True

    def execute_async_v3(self, stream_handle):
        self._check_state("enqueueing")
        if not self._batch_size or self._addresses.keys() != self._plan.shapes.keys():
            self._log_error("a shape or an address is missing")
            return False
        may_allocate = not self._has_run or self._profiler
        if may_allocate and not self._check_status(
            load_library().fake_cuda_require_thread_not_capturing()
        ):
            return False
        self._has_run = True
        stream = int(stream_handle)
        if not self._check_status(
            load_library().fake_cuda_enqueue_engine(stream, _run_job, self._get_job_id())
        ):
            return False
        if self._profiler:
            load_library().cuStreamSynchronize(stream)
            self._profiler.report_layer_time("all layers (fake)", 1.0)
        return True

    def _get_job_id(self):
        """Return the job ID for the current batch size and addresses. A CUDA graph may store it."""
        key = self._batch_size, tuple(self._addresses.items())
        if key not in self._job_ids:
            self._job_ids[key] = next(_job_id_counter)
            job = _Job(self._plan, self._batch_size, dict(self._addresses), self._cuda_context)
            _jobs[self._job_ids[key]] = job
        return self._job_ids[key]

    def _destroy(self):
        if any(map(load_library().fake_cuda_is_pending, self._job_ids.values())):
            log_violation("Context, destructor", "its work has not finished")
        super()._destroy()
        for job_id in self._job_ids.values():
            del _jobs[job_id]


@dataclass(frozen=True)
class _Job:
    plan: plans.Plan
    batch_size: int
    addresses: dict[str, int]
    cuda_context: int

    def get_tensor(self, name):
        shape, address = (self.batch_size, *self.plan.shapes[name]), self.addresses[name]
        if not load_library().fake_cuda_is_allocated(address, 4 * prod(shape), self.cuda_context):
            raise ValueError(f"{name} is not inside an allocation")
        values = (ctypes.c_float * prod(shape)).from_address(address)
        return np.frombuffer(values, np.float32).reshape(shape)

    def run(self):
        tensors = {name: self.get_tensor(name) for name in self.addresses}
        for image_index, outputs in enumerate(
            self.plan.compute_outputs(tensors[self.plan.input_name])
        ):
            for name, values in outputs.items():
                tensors[name][image_index] = values


_jobs = {}
_job_id_counter = itertools.count(1)


@EngineCallback
def _run_job(job_id):
    try:
        _jobs[job_id].run()
    except Exception:
        log_violation("engine", traceback.format_exc())
        return False
    return True


REAL_CLASSES = {
    Runtime: "Runtime",
    Engine: "ICudaEngine",
    Config: "IRuntimeConfig",
    Cache: "IRuntimeCache",
    Context: "IExecutionContext",
}
