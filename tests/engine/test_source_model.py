"""Engines and calibrations match their sources after a change of encoding or line endings."""

import hashlib
import json
import shutil

import pytest

import darknet2trt
from darknet2trt import CheckError, InputError
from darknet2trt.compiler.quantization.calibration_table import read_calibration
from darknet2trt.engine.manifest import read_manifest
from darknet2trt.engine.source_model import load_source_network
from tests.model_fixtures import DATA, SHAPES_CFG, create_random_input, format_cfg, write_weights
from tests.runners import CPU_BACKENDS, compute_outputs

CFG_TEXT = SHAPES_CFG.read_text()
WEIGHTS_PATH = SHAPES_CFG.with_suffix(".weights")
ENCODERS = {
    "lf": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "no final newline": lambda text: text.removesuffix("\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "mixed": lambda text: text.replace("\n", "\r\n", 3).encode(),
}


def compute_raw_digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def write_v1_engine(cfg_path, weights_path, **manifest_fields):
    """Write an engine's files as first released: raw file hashes, and no later field."""
    manifest_json = json.loads((DATA / "formats/engine-1.json").read_text()) | manifest_fields
    for key, path in {"model": cfg_path, "weights": weights_path}.items():
        manifest_json["sources"][key] = {"path": str(path), "sha256": compute_raw_digest(path)}
    (engine_path := cfg_path.with_suffix(".engine")).touch()
    cfg_path.with_suffix(".engine.json").write_text(json.dumps(manifest_json))
    return engine_path


def write_v1_calibration(cfg_path, fork="pjreddie"):
    calibration_json = json.loads((DATA / "formats/calibration-1.json").read_text())
    calibration_json["model"] |= {
        "sha256": [compute_raw_digest(cfg_path), compute_raw_digest(WEIGHTS_PATH)],
        "fork": fork,
    }
    (calibration_path := cfg_path.with_suffix(".json")).write_text(json.dumps(calibration_json))
    return calibration_path


def load_engine_sources(engine_path):
    return load_source_network(engine_path, read_manifest(engine_path))


@pytest.mark.parametrize(
    "original_encoding", ["lf", "crlf", "cr", "bom and crlf", "no final newline"]
)
def test_v1_hash_matches_reencoded_cfg(original_encoding, tmp_path):
    (cfg_path := tmp_path / "model.cfg").write_bytes(ENCODERS[original_encoding](CFG_TEXT))
    engine_path, calibration_path = (
        write_v1_engine(cfg_path, WEIGHTS_PATH),
        write_v1_calibration(cfg_path),
    )
    for encode in ENCODERS.values():
        cfg_path.write_bytes(encode(CFG_TEXT))
        assert load_engine_sources(engine_path).layers == darknet2trt.load(SHAPES_CFG).layers
        assert (
            read_calibration(calibration_path, darknet2trt.load(cfg_path, WEIGHTS_PATH)).images == 1
        )

    cfg_path.write_bytes(ENCODERS[original_encoding](CFG_TEXT.replace("leaky", "relu", 1)))
    with pytest.raises(CheckError, match=r"model\.cfg.*SHA-256"):
        load_engine_sources(engine_path)
    with pytest.raises(InputError, match=r"model\.json.*another model"):
        read_calibration(calibration_path, darknet2trt.load(cfg_path, WEIGHTS_PATH))


@pytest.mark.parametrize("original_encoding", ["utf-16", "mixed"])
def test_load_source_network_accepts_reencoded_cfg_and_tree(original_encoding, tmp_path):
    model_directory = shutil.copytree(DATA / "cases/region_tree", tmp_path / "model")
    texts = {
        path: path.read_text()
        for path in (model_directory / "model.cfg", model_directory / "model.tree")
    }

    def write_files(encode):
        for path, text in texts.items():
            path.write_bytes(encode(text))

    write_files(ENCODERS[original_encoding])
    model = darknet2trt.load(model_directory / "model.cfg")
    engine_path = model.build(model_directory / "model.engine", check=False).path
    for encode in ENCODERS.values():
        write_files(encode)
        assert load_engine_sources(engine_path).layers == model.layers
    (model_directory / "model.tree").write_text("renamed" + texts[model_directory / "model.tree"])
    with pytest.raises(CheckError, match=r"model\.tree.*SHA-256"):
        load_engine_sources(engine_path)


def test_v1_files_parse_inline_comment_literally(tmp_path):
    (cfg_path := tmp_path / "model.cfg").write_text(CFG_TEXT.replace("leaky", "leaky # good"))
    engine_path = write_v1_engine(cfg_path, WEIGHTS_PATH, fork="alexeyab", fork_reason="as asked")
    assert load_engine_sources(engine_path).layers == darknet2trt.load(SHAPES_CFG).layers

    cfg_path.write_text(cfg_path.read_text().replace("[reorg]", "[reorg3d]"))  # for hank-ai
    calibration_path = write_v1_calibration(cfg_path, "alexeyab")
    literal_model = darknet2trt.load(cfg_path, WEIGHTS_PATH, fork="hank-ai", fit="letterbox")
    assert read_calibration(calibration_path, literal_model).images == 1
    relu_model = darknet2trt.load(cfg_path, WEIGHTS_PATH, fork="alexeyab", fit="letterbox")
    with pytest.raises(InputError, match=r"model\.json.*alexeyab"):
        read_calibration(calibration_path, relu_model)


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_v1_engine_keeps_new_coords_without_sigmoid(backend, tmp_path):
    layers = "[conv] filters=8 activation=linear [yolo] classes=3 anchors=2,4 new_coords=1"
    (cfg_path := tmp_path / "model.cfg").write_text(format_cfg(layers))
    write_weights(cfg_path, [0, 0, 0, 0, -5, -4, -4, -4], [0] * 24)
    network = load_engine_sources(write_v1_engine(cfg_path, cfg_path.with_suffix(".weights")))
    model = darknet2trt.Model(**vars(network))
    scores = compute_outputs(backend, model, create_random_input(model))["scores"]
    assert not scores.any()  # the product of two negative logits must not count as a score


@pytest.mark.parametrize(("fork", "activation"), [("alexeyab", "relu"), ("hank-ai", "leaky")])
def test_load_source_network_uses_recorded_fork(fork, activation, tmp_path):
    (cfg_path := tmp_path / "model.cfg").write_text(format_cfg("[conv]") + "activation=leaky # a")
    model = darknet2trt.load(cfg_path, random_weights=True, fork=fork)
    engine_path = model.build(tmp_path / "model.engine", check=False).path
    assert load_engine_sources(engine_path).layers[0].activation == activation
