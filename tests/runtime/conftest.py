"""Fixtures that run the kernels on given engine outputs, on the host or on a GPU."""

from contextlib import nullcontext
from math import prod

import numpy as np
import pytest

from darknet2trt.engine import cuda
from darknet2trt.runtime import kernel_compiler
from darknet2trt.runtime.batch_buffers import BatchBuffers
from darknet2trt.runtime.parallel_copy import run_copies
from darknet2trt.runtime.staging import Stager
from tests import fake_cuda
from tests.fake_cuda.library import load_library, run_kernel


@pytest.fixture
def host_library():
    if not fake_cuda.can_run():
        pytest.skip("needs Linux and g++")
    return load_library()


class HostAllocator:
    """Allocates NumPy arrays filled with 0xAB. A kernel may access no other memory."""

    class Allocation:
        def __init__(self, array):
            self.address = array.ctypes.data

    def __init__(self):
        self.arrays = []

    def allocate_pinned(self, byte_count):
        self.arrays.append(np.full(byte_count, 0xAB, np.uint8))
        return self.arrays[-1]

    def allocate(self, byte_count):
        return self.Allocation(self.allocate_pinned(byte_count))


class KernelHarness:
    """BatchBuffers without an engine: the test reads and writes the engine's tensors."""

    def __init__(self, allocator, launch, signature, batch_size):
        self.allocator, self.launch = allocator, launch
        self.tensors = {
            name: allocator.allocate_pinned(4 * batch_size * prod(shape))
            .view(np.float32)
            .reshape(batch_size, *shape)
            for name, shape in {"images": signature.input_shape, **signature.output_shapes}.items()
        }
        addresses = {name: tensor.ctypes.data for name, tensor in self.tensors.items()}
        self.buffers = BatchBuffers(allocator, signature, batch_size, addresses)
        self.stager = Stager(allocator.allocate_pinned, signature)

    def add_frame(self, frame, thresholds):
        if frame.is_pageable:
            frame, copies = self.stager.stage(frame)
            run_copies(copies)
        self.buffers.add_frame(frame, thresholds)

    def run_preprocess(self):
        self.launch(self.buffers.preprocess_launches, self.buffers.params)
        return self.tensors["images"]

    def run_pipeline(self):
        while True:
            self.run_preprocess()
            self.launch(self.buffers.postprocess_launches, self.buffers.params)
            if not self.buffers.grow_buffers():
                break
        results = self.buffers.read_results()
        self.buffers.clear()
        return results


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def harness_factory(request):
    """A function that returns a KernelHarness for a signature and a batch size."""
    is_host = request.param == "host"
    allocator = HostAllocator() if is_host else cuda.Device()

    def launch_on_host(launches, params):
        request.getfixturevalue("host_library")
        for kernel_launch in launches:
            assert run_kernel(kernel_launch, params, allocator.arrays) is None

    def launch_on_gpu(launches, params):
        kernels, stream = kernel_compiler.Kernels(allocator), cuda.Stream(allocator)
        kernels.enqueue(launches, params, stream)
        stream.synchronize()

    launch = launch_on_host if is_host else launch_on_gpu
    with nullcontext() if is_host else allocator.activate():
        yield lambda signature, batch_size=1: KernelHarness(
            allocator, launch, signature, batch_size
        )
