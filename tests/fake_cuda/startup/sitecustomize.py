"""Activates the fake driver. Python imports it at startup if its directory is on PYTHONPATH."""

import importlib.util
import sys


def patch_driver_loader(pathfinder):
    """Make cuda.pathfinder return the fake driver to cuda-bindings. Other libraries stay real."""
    original_load_library = pathfinder.load_nvidia_dynamic_lib

    def load_dynamic_library(library_name):
        if library_name != "cuda":
            return original_load_library(library_name)
        from tests.fake_cuda.library import load_library

        return pathfinder.LoadedDL(load_library()._name, False, load_library()._handle, "fake-cuda")

    pathfinder.load_nvidia_dynamic_lib = load_dynamic_library


def patch_tensorrt(tensorrt_compat):
    """Wrap `TensorRT.api`, through which the project accesses the TensorRT module."""
    original_init = tensorrt_compat.TensorRT.__init__

    def initialize_and_wrap(self, *arguments, **keyword_arguments):
        from tests.fake_cuda.api import Api

        original_init(self, *arguments, **keyword_arguments)
        self.api = Api(self.api)

    tensorrt_compat.TensorRT.__init__ = initialize_and_wrap


class PostImportHookFinder:
    """Calls a hook on a module once it is imported, so that nothing is imported early."""

    def __init__(self, hooks):
        self._hooks = hooks
        self._searching = set()

    def find_spec(self, name, path, target=None):
        if name not in self._hooks or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec is None:
            return None
        original_exec_module = spec.loader.exec_module

        def execute_and_hook(module):
            original_exec_module(module)
            self._hooks[name](module)

        spec.loader.exec_module = execute_and_hook
        return spec


HOOKS = {
    "cuda.pathfinder": patch_driver_loader,
    "darknet2trt.engine.tensorrt_compat": patch_tensorrt,
}
sys.meta_path.insert(0, PostImportHookFinder(HOOKS))
