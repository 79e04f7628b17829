"""Cfg parsing: encoding and formatting variants, and common user errors."""

import re

import pytest

import darknet2trt
from darknet2trt import InputError
from tests.model_fixtures import SHAPES_CFG, create_random_model, format_cfg, write_cfg

BASELINE_CFG_TEXT = SHAPES_CFG.read_text()
CFG_VARIANTS = {
    "crlf": BASELINE_CFG_TEXT.replace("\n", "\r\n"),
    "cr": BASELINE_CFG_TEXT.replace("\n", "\r"),
    "bom": "\ufeff" + BASELINE_CFG_TEXT,
    "utf-16": BASELINE_CFG_TEXT,
    "tabs and spaces": BASELINE_CFG_TEXT.replace("=", " \t= ")
    .replace("\n", " \t\n  ")
    .replace(",", " ,\u00a0"),
    "inline comments": re.sub(
        r"(?m)^(?!activation)(\w.*|\[.*)$", r"\1  # größe; 尺寸", BASELINE_CFG_TEXT
    ),
    "no blank lines or final newline": re.sub(r"\n+", "\n", BASELINE_CFG_TEXT).rstrip(),
    "capitals in sections": re.sub(r"(?m)^\[.*\]", lambda name: name[0].upper(), BASELINE_CFG_TEXT),
    "training keys": BASELINE_CFG_TEXT.replace("[net]", "[net]\nbatch=64\nsteps=1,2").replace(
        "[region]", "[region]\njitter=.3\nrandom=1"
    ),
}


@pytest.mark.parametrize("variant", CFG_VARIANTS)
def test_load_ignores_cfg_encoding_and_formatting(variant, tmp_path):
    cfg_path = tmp_path / "modèle 模型.cfg"
    cfg_path.write_bytes(CFG_VARIANTS[variant].encode("utf-16" if variant == "utf-16" else "utf-8"))
    model = darknet2trt.load(cfg_path, SHAPES_CFG.with_suffix(".weights"))
    assert model.layers == darknet2trt.load(SHAPES_CFG).layers
    assert model.notes == ()


def test_load_accepts_non_utf8_comment(tmp_path):
    cfg_path = tmp_path / "model.cfg"
    cfg_path.write_bytes("# 训练\n".encode("gbk") + BASELINE_CFG_TEXT.encode())
    assert len(darknet2trt.load(cfg_path, random_weights=True).layers) == 17


HEAD = "[conv] filters=7 [yolo] classes=2"


@pytest.mark.parametrize(
    ("layers", "line_number", "error_pattern"),
    [
        ("[convolutonal]", 5, r"\[convolutonal\].*`convolutional`"),
        ("[dwt]", 5, r"\[dwt\].*supported"),
        ("[iseg]", 5, r"\[iseg\].*supported"),
        *(
            (f"[conv] [{name}]", 6, rf"\[{name}\].*recurrent")
            for name in ("rnn", "gru", "lstm", "crnn", "conv_lstm")
        ),
        ("[conv] filter=4", 6, "`filter`.*`filters`"),
        ("[conv] Filters=4", 6, "`Filters`.*`filters`"),
        ("[conv] activation=leeky", 6, "`leeky`.*`leaky`(.|\n)*activation=relu"),
        ("[connected] activation=mish", 6, "activation=mish.*zeros"),
        ("[conv] filters=many", 6, "`filters`.*`many`"),
        ("[conv] filters=nan", 6, "`filters`.*`nan`"),
        ("[conv] filters=99999999999", 6, "`filters`.*2147483647.* 99999999999"),
        ("[conv] stride=0", 6, "`stride`.* 1, .* 0\n"),
        ("[conv] filters", 6, "`key=value`"),
        ("[conv] size=9", 5, "1x0x0.*3x8x8"),
        ("[conv] filters=4 groups=2", 7, "`groups`.* 3 .* 2\n"),
        ("[conv] filters=4 groups=3", 7, "`groups`.* 4 .* 3\n"),
        ("[conv] size=3 dilation=2", 7, "dilation=2.*padding=0.*size=3"),
        ("[conv] [conv] filters=2 share_index=0", 8, "`share_index`.*layer 0"),
        *(
            (f"[conv] {key}=1", 6, f"`{key}`.* 0, .* 1,")
            for key in ("dontload", "numload", "coordconv")
        ),
        ("[softmax] spatial=1", 6, "`spatial`.* 0, .* 1,"),
        ("[maxpool] size=2 padding=4", 7, "`padding`.* 2 .* 4"),
        ("[conv] [route]", 6, "missing.*`layers`"),
        ("[conv] [route] layers=-1,", 7, "`layers`(.|\n)*layers=-1,0"),
        ("[conv] [route] layers=-2", 7, "`layers`.*layer -1\n"),
        ("[conv] [route] layers=1", 7, "`layers`.*layer 1\n"),
        ("[conv] [maxpool] stride=2 [route] layers=0,1 [conv]", 9, "1x8x8.*1x4x4"),
        ("[conv] [conv] [sam] from=0,1", 8, "`from`.* 1 .* 2\n"),
        ("[conv] [conv] [scale_channels] from=0", 8, "1x1x1.*1x8x8"),
        ("[conv] [conv] stride_x=2 [shortcut] from=0", 9, " 8x8 .* 8x4 "),
        (f"{HEAD} mask=1", 9, r"`mask`.*\[0, 0\].* 1\n"),
        (f"{HEAD} nms_kind=diou", 9, "`nms_kind=diou`"),
        (f"{HEAD} [conv] filters=8 [yolo] classes=3", 12, "`classes`.* 2,.* 3\n"),
        ("[conv] filters=7 [region] classes=2 [conv]", 9, r'\[region\](.|\n)*fork="pjreddie"'),
        ("[softmax] tree=nowhere.tree", 6, "`tree`.*not found"),
    ],
)
def test_load_rejects_invalid_cfg_with_line_number(layers, line_number, error_pattern, tmp_path):
    with pytest.raises(InputError, match=rf"model\.cfg:{line_number}: (.|\n)*{error_pattern}"):
        create_random_model(tmp_path, layers)


def test_load_suggests_correction_for_misspelled_width_key(tmp_path):
    (tmp_path / "model.cfg").write_text(BASELINE_CFG_TEXT.replace("width", "Width"))
    with pytest.raises(InputError, match=r"missing.*`width`.*`width`.*\n.*Width=160"):
        darknet2trt.load(tmp_path / "model.cfg", random_weights=True)


def test_load_quotes_filters_line_on_head_channel_mismatch(tmp_path):
    with pytest.raises(InputError) as exc_info:
        create_random_model(tmp_path, "[conv] filters=255 [yolo] classes=3 num=3")
    cause, excerpt = exc_info.value.cause.splitlines()
    assert re.search(r"model\.cfg:7: \[yolo\].* 24 .*3 anchors.*5 \+ 3 classes.* 255$", cause)
    assert excerpt == "  6 | filters=255"
    assert re.search(r"filters=24 .*\[convolutional\]", exc_info.value.fix)


@pytest.mark.parametrize(
    ("cfg_text", "warning_pattern"),
    [
        (format_cfg("letterbox=1 [conv]"), "`letterbox`.*`letter_box`"),
        (format_cfg(HEAD), r"num=1.* 0\.5"),
    ],
)
def test_load_records_and_logs_darknet_quirks(cfg_text, warning_pattern, tmp_path, caplog):
    (tmp_path / "model.cfg").write_text(cfg_text)
    (warning,) = darknet2trt.load(tmp_path / "model.cfg", random_weights=True).notes
    assert re.search(warning_pattern, warning)
    assert caplog.messages == [warning]


def test_load_accepts_duplicate_key_with_same_value(tmp_path):
    assert create_random_model(tmp_path, "[conv] filters=2 filters=2").notes == ()


@pytest.mark.parametrize("tree_location", ["cfg directory", "working directory"])
def test_load_resolves_relative_tree_path(tree_location, tmp_path, monkeypatch):
    (model_directory := tmp_path / "deep" / "models").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    (
        data_directory := (model_directory if tree_location == "cfg directory" else tmp_path)
        / "data"
    ).mkdir()
    (data_directory / "a.tree").write_bytes(b"\xef\xbb\xbfa -1\r\nb 0\r\nc 0\r\n\r\n")
    cfg_path = write_cfg(model_directory, "[connected] output=3 [softmax] tree=data/a.tree")
    assert darknet2trt.load(cfg_path, random_weights=True).signature.parents == (-1, 0, 0)


def test_load_size_override_preserves_anchor_units(tmp_path):
    cfg_path = write_cfg(
        tmp_path, f"{HEAD} anchors=4,2 [route] layers=0 [region] classes=2 anchors=1,3"
    )
    yolo_head, region_head = darknet2trt.load(cfg_path, random_weights=True, size="32x16").heads
    assert yolo_head.shape == (7, 16, 32)
    assert (yolo_head.anchors, region_head.anchors) == (((4 / 32, 2 / 16),), ((1 / 32, 3 / 16),))


@pytest.mark.parametrize(
    ("activation_name", "error_pattern"),
    [("h_swish", "`h_swish`(.|\n)*unsupported"), ("Sigmoid", "logistic$")],
)
def test_load_suggests_no_similar_name_for_foreign_activation(
    activation_name, error_pattern, tmp_path
):
    with pytest.raises(darknet2trt.InputError, match=error_pattern) as exc_info:
        create_random_model(tmp_path, f"[conv] activation={activation_name}")
    assert re.findall(r"`(\w+)`", str(exc_info.value)) == [activation_name]
