"""Stores the network definition of each plan, and interprets it with a GPU's rounding."""

import hashlib
import os
import pickle
import tempfile
from functools import lru_cache
from pathlib import Path

import numpy as np

from tests.trt_interpreter.interpreter import Interpreter

_CACHED_IMAGE_COUNT = 32
_FP32_EPSILON = 2**-23


class Plan:
    """A network definition, and the batch sizes that its engine accepts."""

    def __init__(self, definition, batch_sizes):
        self.batch_sizes = batch_sizes
        self.input_name = definition.input.name
        tensors = (definition.input, *definition.outputs)
        self.shapes = {tensor.name: tensor.shape[1:] for tensor in tensors}
        self._interpreter = Interpreter(definition, tf32=True)
        self._output_cache = {}

    def compute_outputs(self, images):
        """Return the outputs of each image. Recent outputs are cached: tests repeat frames."""
        # TensorRT picks kernels for each batch size, so results differ in their last bits.
        images = images * np.float32(1 + 2 * _FP32_EPSILON * (len(images) - 1))
        cache_keys = [hashlib.sha1(image).digest() for image in images]
        outputs_by_key = {
            key: self._output_cache.pop(key) for key in cache_keys if key in self._output_cache
        }
        if len(outputs_by_key) < len(set(cache_keys)):
            outputs = self._interpreter(images)
            for image_index, key in enumerate(cache_keys):
                outputs_by_key.setdefault(
                    key, {name: batch_output[image_index] for name, batch_output in outputs.items()}
                )
        self._output_cache = dict(
            list((self._output_cache | outputs_by_key).items())[-_CACHED_IMAGE_COUNT:]
        )
        return [outputs_by_key[key] for key in cache_keys]


def _get_definition_path(serialized_plan):
    plan_digest = hashlib.sha256(serialized_plan).hexdigest()
    return Path(os.environ["FAKE_CUDA_HOME"], f"{plan_digest}.definition")


def save_plan(serialized_plan, definition, batch_sizes):
    """Store `definition` in FAKE_CUDA_HOME, keyed by the hash of the `serialized_plan` plan."""
    definition_path = _get_definition_path(serialized_plan)
    definition_path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=definition_path.parent, delete=False) as temporary_file:
        pickle.dump((definition, batch_sizes), temporary_file)
    Path(temporary_file.name).rename(definition_path)


def find_plan(serialized_plan):
    """Return the Plan of `serialized_plan`, or None if it was not built in this FAKE_CUDA_HOME."""
    definition_path = _get_definition_path(serialized_plan)
    return _load_plan(definition_path) if definition_path.exists() else None


@lru_cache(maxsize=2)
def _load_plan(definition_path):
    return Plan(*pickle.loads(definition_path.read_bytes()))
