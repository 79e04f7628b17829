"""Engine builds with the installed TensorRT."""

import errno
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import darknet2trt
from darknet2trt import InputError, MachineError
from darknet2trt.compiler.pipeline import BuildConfig, build_graph
from darknet2trt.engine import tensorrt_compat
from darknet2trt.engine.builder import define_network
from darknet2trt.engine.manifest import read_manifest
from darknet2trt.options import Batch, Precision, TensorRTVariant
from tests.model_fixtures import CONFIGS, NORMAL_CASES, SHAPES_CFG, load_case


@pytest.fixture
def shapes_model():
    return darknet2trt.load(SHAPES_CFG)


@pytest.mark.parametrize(("precision", "batch_spec"), [("fp32", "1"), ("fp16", "1:2:4")])
@pytest.mark.parametrize("case_name", NORMAL_CASES)
def test_build_succeeds_for_every_golden_case(case_name, precision, batch_spec, tmp_path):
    load_case(case_name)[0].build(
        tmp_path / "case.engine", precision=precision, batch=batch_spec, check=False
    )
    manifest = read_manifest(tmp_path / "case.engine")
    assert (manifest.recipe.precision, str(manifest.batch)) == (precision, batch_spec)
    assert manifest.signature == load_case(case_name)[0].signature


@pytest.mark.parametrize("cfg_path", sorted(CONFIGS.glob("*.cfg")), ids=lambda path: path.stem)
def test_build_succeeds_for_every_config(cfg_path, tmp_path):
    model = darknet2trt.load(cfg_path, random_weights=True)
    build_result = model.build(tmp_path / "model.engine")
    assert build_result.path.stat().st_size > 1.9 * model.parameters
    assert read_manifest(build_result.path).sources.random_weights
    build_result.path.unlink()


@pytest.mark.parametrize(("batch_spec", "batch_dimension"), [("3", 3), ("1:2:4", -1)])
def test_define_network_sets_tensor_names_shapes_and_dtypes(
    shapes_model, batch_spec, batch_dimension
):
    tensorrt = tensorrt_compat.select_for_building()
    builder, graph = (
        tensorrt.api.Builder(tensorrt.logger),
        build_graph(shapes_model, BuildConfig(Precision.FP16)),
    )
    definition = define_network(graph, Batch.parse(batch_spec), tensorrt, builder).definition
    tensors = [definition.get_input(0), *map(definition.get_output, range(definition.num_outputs))]
    assert {tensor.dtype for tensor in tensors} == {tensorrt.api.float32}
    assert {tensor.name: tuple(tensor.shape) for tensor in tensors} == {
        "images": (batch_dimension, 3, 160, 160),
        "boxes": (batch_dimension, 300, 4),
        "scores": (batch_dimension, 300, 3),
    }


def test_build_rejects_plugin_with_tensorrt_rtx(shapes_model, tmp_path):
    with pytest.raises(MachineError, match='reorg="plugin"'):
        shapes_model.build(tmp_path / "model.engine", reorg="plugin", tensorrt="rtx")
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
@pytest.mark.skipif(
    not tensorrt_compat.is_installed(TensorRTVariant.CLASSIC), reason="needs classic TensorRT"
)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_build_with_reorg_plugin_validates_yolov2(precision, tmp_path, cli):
    model = darknet2trt.load(CONFIGS / "yolov2.cfg", random_weights=True)
    build_result = model.build(
        tmp_path / "v2.engine", precision=precision, reorg="plugin", batch="1:2:2"
    )
    assert b"DarknetReorg" in build_result.path.read_bytes()
    assert cli("validate", build_result.path).status == 0


def test_build_and_export_do_not_overwrite_inputs(tmp_path):
    for suffix in (".cfg", ".weights", ".names"):
        shutil.copy(SHAPES_CFG.with_suffix(suffix), tmp_path)
    model = darknet2trt.load(tmp_path / "shapes.cfg")
    (tmp_path / "link.engine").symlink_to(tmp_path / "shapes.weights")
    for output_name in ("shapes.cfg", "shapes.weights", "shapes.names", "link.engine"):
        input_name = (tmp_path / output_name).resolve().name
        for write_output in (model.build, model.export_onnx):
            with pytest.raises(InputError, match=rf"input.*{re.escape(input_name)}"):
                write_output(tmp_path / output_name)


@pytest.fixture
def install_path_hook(monkeypatch, tmp_path):
    """A function that runs `action` before call `call_number` of a Path method in `tmp_path`."""

    def install_hook(method_name, call_number, action):
        original_method, called_paths = getattr(Path, method_name), []

        def count_and_call(path, *arguments):
            if path.parent == tmp_path:
                called_paths.append(path)
                if len(called_paths) == call_number:
                    action()
            return original_method(path, *arguments)

        monkeypatch.setattr(Path, method_name, count_and_call)

    return install_hook


@pytest.mark.parametrize("write_number", [1, 2, 3])
def test_build_keeps_previous_engine_if_disk_is_full(
    shapes_model, write_number, tmp_path, install_path_hook
):
    def raise_disk_full():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    engine_path = shapes_model.build(tmp_path / "model.engine", check=False).path
    install_path_hook("write_bytes", write_number, raise_disk_full)
    with pytest.raises(MachineError, match=os.strerror(errno.ENOSPC)):
        shapes_model.build(engine_path, batch=2)
    assert read_manifest(engine_path).batch == Batch()
    assert sorted(os.listdir(tmp_path)) == ["model.engine", "model.engine.json"]  # noqa: PTH208


@pytest.mark.parametrize(("rename_number", "expected_batch_size"), [(1, 1), (2, 1), (3, 2)])
def test_build_leaves_usable_engine_if_killed_at_any_rename(
    shapes_model, rename_number, expected_batch_size, tmp_path, install_path_hook
):
    engine_path = shapes_model.build(tmp_path / "model.engine", check=False).path
    snapshot_directory = tmp_path.with_name(f"{tmp_path.name}-killed")
    install_path_hook(
        "replace", rename_number, lambda: shutil.copytree(tmp_path, snapshot_directory)
    )
    shapes_model.build(engine_path, batch=2, check=False)
    assert read_manifest(snapshot_directory / engine_path.name).batch.max == expected_batch_size


def test_build_defers_sigint_until_both_files_are_written(
    shapes_model, tmp_path, install_path_hook
):
    install_path_hook("replace", 2, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        shapes_model.build(tmp_path / "model.engine", batch=2)
    assert read_manifest(tmp_path / "model.engine").batch.max == 2
    assert len(list(tmp_path.iterdir())) == 2


def test_concurrent_builds_are_independent(shapes_model, tmp_path):
    def build_engine(batch_size):
        return shapes_model.build(
            tmp_path / f"{batch_size}.engine", batch=batch_size, check=False
        ).path

    with ThreadPoolExecutor(3) as pool:
        assert [
            read_manifest(engine_path).batch.max
            for engine_path in pool.map(build_engine, (1, 2, 3))
        ] == [1, 2, 3]
