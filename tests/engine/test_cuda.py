"""Checks of the CUDA driver calls that need no driver."""

import ast
import ctypes

import numpy as np
import pytest

from darknet2trt.runtime.staging import PinnedFrames
from tests.model_fixtures import ROOT


def iter_driver_calls():
    for path in sorted((ROOT / "darknet2trt").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            match node:
                case ast.Call(args=[ast.Constant(str(function_name)), *arguments]) if (
                    function_name.startswith("cu")
                ):
                    if ast.unparse(node.func) in ("call_driver", "cuda.call_driver"):
                        yield function_name, arguments


def test_driver_calls_match_binding_signatures():
    bindings = pytest.importorskip("cuda.bindings.driver")
    calls = list(iter_driver_calls())
    assert len(calls) > 20
    for function_name, arguments in calls:
        code_object = getattr(bindings, function_name).__code__
        if not any(isinstance(argument, ast.Starred) for argument in arguments):
            assert code_object.co_argcount == len(arguments), function_name


def test_pinned_frames_contains_views_but_not_copies():
    class CtypesAllocator:
        def allocate_pinned(self, byte_count):
            return np.ctypeslib.as_array((ctypes.c_uint8 * byte_count)())

    pinned_frames = PinnedFrames(CtypesAllocator().allocate_pinned)
    frame = pinned_frames.allocate((4, 6, 3))
    assert all(view in pinned_frames for view in (frame, frame[1:, :, ::-1], frame[:, :, 0]))
    assert not any(
        pageable_array in pinned_frames for pageable_array in (frame.copy(), np.zeros((2, 2), "u1"))
    )
