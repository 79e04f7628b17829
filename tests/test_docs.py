"""Run the manual's examples, and compare its tables with the code.

An HTML comment on the line before a code block controls whether the block runs.
`<!-- needs: gpu, pycuda -->` lists its requirements, each of which is `gpu` or a module name.
`<!-- not run -->` excludes the block, and `<!-- recipe: NAME -->` leaves it to test_recipes.py.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import darknet2trt
from darknet2trt import limits
from darknet2trt.engine.cuda import get_device_count
from darknet2trt.model.cfg_keys import ANY_LAYER_UNSUPPORTED_KEYS
from darknet2trt.model.layer_parser import NET_KEYS, RECURRENT_SECTIONS
from darknet2trt.model.layers.activations import CONVOLUTION_ACTIVATIONS
from darknet2trt.model.layers.layer import LAYERS_BY_SECTION
from darknet2trt.options import MAX_BATCH_SIZE
from darknet2trt.reference.postprocess import compute_iou
from darknet2trt.workflows.validation import tolerances
from tests.model_fixtures import ROOT

README = ROOT / "README.md"
MANUAL_PAGES = sorted((ROOT / "docs").glob("*.md"))
ALL_PAGES = [README, *MANUAL_PAGES]
CODE_BLOCK = re.compile(r"^(?:<!-- (.*?) -->\n+)?```(sh|python)\n((?s:.*?))^```", re.MULTILINE)

LIMIT_ROW_TEMPLATES = {
    "MAX_CFG_MEGABYTES": "Size of a cfg file | {:,} MB",
    "MAX_LAYER_COUNT": "Number of layers in a cfg | {:,}",
    "MAX_TENSOR_ELEMENTS": "Size of one tensor, per image | {:,} values",
    "MAX_PARAMETER_COUNT": "Number of weights in a model | {:,} values",
    "MAX_WTS_MEGABYTES": "Size of a `.wts` file | {:,} MB",
    "MAX_ONNX_MEGABYTES": "Size of an ONNX file | {:,} MB",
    "MAX_IMAGE_PIXELS": "Size of an image | {:,} pixels",
    "MAX_BATCH_SIZE": "Batch size | {:,} images",
    "MAX_LIST_MEGABYTES": "Size of a names, `.data`, class tree or label file | {:,} MB",
    "MAX_YAML_MEGABYTES": "Size of a YAML file | {:,} MB",
    "MAX_RECORD_MEGABYTES": "Size of an engine's JSON file or a calibration file | {:,} MB",
    "MAX_IMAGE_LIST_MEGABYTES": "Size of an image list file | {:,} MB",
    "MAX_COCO_MEGABYTES": "Size of a COCO annotations file | {:,} MB",
}


def read_page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def iter_runnable_blocks(path, has_gpu):
    """Yield `(language, code)` for each code block in `path` whose requirements are met."""
    for marker, language, code in CODE_BLOCK.findall(path.read_text("utf-8")):
        requirements = marker.removeprefix("needs: ").split(", ") if marker else []
        if not marker.startswith(("not run", "recipe: ")) and all(
            has_gpu if name == "gpu" else importlib.util.find_spec(name) for name in requirements
        ):
            yield language, code


def iter_example_params():
    """Yield each page's blocks for the CPU, and again for a GPU if that adds blocks."""
    for path in ALL_PAGES:
        cpu_blocks = list(iter_runnable_blocks(path, has_gpu=False))
        gpu_blocks = list(iter_runnable_blocks(path, has_gpu=True))
        if cpu_blocks:
            yield pytest.param(cpu_blocks, id=path.stem)
        if gpu_blocks != cpu_blocks:
            yield pytest.param(gpu_blocks, id=f"{path.stem}-gpu", marks=pytest.mark.gpu)


def find_anchors(path):
    """Return the URL fragments that GitHub generates for the headings in `path`."""
    prose = CODE_BLOCK.sub("", path.read_text("utf-8"))
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_code_spans(text):
    """Return the inline code spans in `text`, without the brackets around section names."""
    return re.findall(r"`\[?([^`\]]+)\]?`", text)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize("blocks", list(iter_example_params()))
def test_examples_run_successfully(blocks, tmp_path):
    for directory_name in ("configs", "examples"):
        shutil.copytree(ROOT / directory_name, tmp_path / directory_name)
    bin_directory = tmp_path / ".bin"
    bin_directory.mkdir()
    for name, arguments in {"darknet2trt": "-m darknet2trt", "python": ""}.items():
        script_path = bin_directory / name
        script_path.write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        script_path.chmod(0o755)
    environment = os.environ | {
        "PATH": f"{bin_directory}:{os.environ['PATH']}",
        "PYTHONPATH": f"{ROOT}:{os.environ.get('PYTHONPATH', '')}",
    }
    for language, code in blocks:
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        process = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, f"{code}\n{process.stderr}"


@pytest.mark.parametrize("path", ALL_PAGES, ids=lambda path: path.stem)
def test_links_resolve_to_existing_files_and_headings(path):
    links = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', path.read_text("utf-8"))
    broken_links = []
    for link in links:
        relative_path, _, anchor = link.partition("#")
        target_path = path.parent / relative_path if relative_path else path
        if not target_path.exists() or (anchor and anchor not in find_anchors(target_path)):
            broken_links.append(link)
    assert broken_links == []


def test_readme_links_to_every_page():
    linked_names = set(re.findall(r"\(docs/([\w-]+\.md)", README.read_text("utf-8")))
    assert linked_names == {path.name for path in MANUAL_PAGES}


def test_wheel_command_uses_current_version():
    assert f"darknet2trt-{darknet2trt.__version__}-py3-none-any.whl" in read_page("install.md")


def test_layer_table_matches_parser():
    text = read_page("layers.md")
    documented_keys = {}
    for line in text.splitlines():
        if line.startswith("| `["):
            sections, keys, notes = line.split("|")[1:4]
            for name in find_code_spans(sections):
                documented_keys[name.lower()] = find_code_spans(keys)
                if "`_2d`" in notes and name != "implicit":
                    documented_keys[f"{name}_2d"] = find_code_spans(keys)
    layer_keys = {name: layer_type.keys.split() for name, layer_type in LAYERS_BY_SECTION.items()}
    assert documented_keys == layer_keys | dict.fromkeys(("net", "network"), NET_KEYS.split())

    expected_names = {*CONVOLUTION_ACTIVATIONS, *RECURRENT_SECTIONS, *ANY_LAYER_UNSUPPORTED_KEYS}
    for layer_type in LAYERS_BY_SECTION.values():
        expected_names.update(layer_type.unsupported_keys)
    tables_text = text[text.index("## Unsupported") : text.index("## Adding")]
    assert expected_names <= set(find_code_spans(tables_text))


def test_tolerance_table_matches_constants():
    float_margin, int8_margin = tolerances.FLOAT_MARGIN, tolerances.INT8_MARGIN
    rows = {
        "FP32 in ONNX Runtime": (float_margin, *tolerances.FP32_TOLERANCE),
        "FP32 engine, or FP16": (float_margin, *tolerances.FP16_TOLERANCE),
        "INT8": (int8_margin, *tolerances.FP16_TOLERANCE),
    }
    for row_name, values in rows.items():
        cells = " | ".join(f"{value:f}".rstrip("0").rstrip(".") for value in values)
        assert f"| {row_name} | {cells} |" in read_page("validation.md")


def test_limit_table_matches_constants():
    limit_values = {name: value for name, value in vars(limits).items() if name.isupper()}
    limit_values["MAX_BATCH_SIZE"] = MAX_BATCH_SIZE
    expected_rows = {
        f"| {LIMIT_ROW_TEMPLATES[name].format(value)} |" for name, value in limit_values.items()
    }
    documented_rows = re.findall(r"^\| .* \| \d.* \|$", read_page("trust.md"), re.MULTILINE)
    assert set(documented_rows) == expected_rows


def test_start_guide_commands_run_in_darknet_project(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory_name in ("backup", "obj"):
        (tmp_path / directory_name).mkdir()
    paths_by_extension = {
        "cfg": "yolo-obj.cfg",
        "weights": "backup/yolo-obj_best.weights",
        "names": "obj.names",
        "jpg": "obj/a.jpg",
        "txt": "obj/a.txt",
    }
    for extension, path in paths_by_extension.items():
        shutil.copy(ROOT / "configs" / f"shapes.{extension}", path)
    (tmp_path / "test.txt").write_text("data/obj/a.jpg\n")
    (tmp_path / "obj.data").write_text("valid = data/test.txt\nnames = data/obj.names\n")
    commands = re.findall(r"^darknet2trt (.*)", read_page("start.md"), re.MULTILINE)
    assert len(commands) == 6
    for command in commands:
        if not get_device_count():
            model_arguments = f"yolo-obj.cfg {paths_by_extension['weights']}"
            command = command.replace("yolo-obj.engine", model_arguments)
            command = command.removesuffix(" --reference")
        result = cli(*command.split())
        assert result.status == 0, result.err
    assert "triangle" in cli("run", "yolo-obj.onnx", "test.txt").out


def test_slicer_example_detects_objects_missed_in_full_frame(monkeypatch):
    pytest.importorskip("supervision")
    monkeypatch.chdir(ROOT)
    blocks = CODE_BLOCK.findall(read_page("python.md"))
    (example,) = (code for _, _, code in blocks if "Slicer" in code)
    exec(example, namespace := {})
    frame, detector = namespace["frame"], namespace["detector"]
    # The example's frame is a 3x3 grid of copies of one 640x480 image.
    tile_detections = detector(frame[:480, :640])
    offsets = [(x, y, x, y) for x in (0, 640, 1280) for y in (0, 480, 960)]
    expected_boxes = np.concatenate([tile_detections.xyxy + offset for offset in offsets])

    def count_matches(detections):
        return sum(
            (compute_iou(box[:, None], detections.xyxy.T) > 0.7).any() for box in expected_boxes
        )

    sliced_detections = namespace["slicer"](frame)
    assert count_matches(sliced_detections) == len(expected_boxes) > count_matches(detector(frame))
    assert len(sliced_detections) < 1.2 * len(expected_boxes)
