"""Input over a documented limit is rejected before allocation, within a 2 GB memory limit."""

import struct
import subprocess
import sys
import zlib

import pytest

from tests.model_fixtures import ROOT, SHAPES_CFG, create_random_model, format_cfg

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limit")


def run_with_memory_limit(*arguments):
    command = ["sh", "-c", 'ulimit -v 2000000; exec "$@"', "-", sys.executable, "-m", "darknet2trt"]
    process = subprocess.run([*command, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 2, process.stderr
    return process.stderr


@pytest.mark.parametrize(
    ("cfg_text", "expected_message"),
    [
        (format_cfg("[conv]") + "#" * 1_000_000, " 1 MB"),
        (format_cfg("[dropout] " * 10_001), "10,000 layers"),
        (format_cfg("[conv]", width=100_000, height=100_000), "1,073,741,824 values"),
        (format_cfg("[conv] filters=2000000000"), "1,073,741,824 values"),
        (format_cfg("[maxpool] size=1000000"), "1,073,741,824 values"),
        (format_cfg("[upsample] " * 30), "1,073,741,824 values"),
        (format_cfg("[conv] filters=99999 [conv] filters=99999"), "2,147,483,648 parameters"),
    ],
    ids=lambda value: value[:30],
)
def test_build_rejects_oversized_model(cfg_text, expected_message, tmp_path):
    (cfg_path := tmp_path / "model.cfg").write_text(cfg_text)
    assert expected_message in run_with_memory_limit("build", cfg_path, "--random-weights")


@pytest.mark.parametrize("side_length", [17_000, 100_000])
def test_run_rejects_oversized_image(side_length, tmp_path):
    def create_png_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header_chunk = create_png_chunk(
        b"IHDR" + struct.pack(">2I5B", side_length, side_length, 8, 2, 0, 0, 0)
    )
    (image_path := tmp_path / "huge.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header_chunk + create_png_chunk(b"IDAT")
    )
    assert "268,435,456" in run_with_memory_limit("run", SHAPES_CFG, image_path)


def test_export_onnx_handles_deep_model_within_limits(tmp_path):
    model = create_random_model(tmp_path, "[conv] filters=3 activation=tanh " * 3750)
    model.export_onnx(tmp_path / "deep.onnx")
    assert (tmp_path / "deep.onnx").stat().st_size > 4 * model.parameters
