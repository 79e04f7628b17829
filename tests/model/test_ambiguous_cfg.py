"""Cfg lines that the forks parse differently are rejected unless the user specifies a fork."""

import re

import numpy as np
import pytest

import darknet2trt
from darknet2trt import InputError
from tests.model_fixtures import (
    create_random_input,
    create_random_model,
    format_cfg,
    save_weights,
    write_cfg,
)

HEAD = "[conv] filters=6 [yolo] classes=1 anchors=1,1"
ROUTE = "[conv] [conv] filters=2 [conv] filters=4 [route]"


def load_model(directory, layers, last_line="", **load_options):
    (cfg_path := directory / "model.cfg").write_text(format_cfg(layers) + last_line)
    return darknet2trt.load(cfg_path, random_weights=True, **load_options)


@pytest.mark.parametrize(
    ("layers", "line", "literal_line", "alexeyab_line"),
    [
        ("[conv]", "activation=leaky # good", "activation=leaky", "activation=relu"),
        ("[conv]", "activation=linear ; last", "activation=linear", "activation=relu"),
        (HEAD, "nms_kind=greedynms # v4", "nms_kind=greedynms", "nms_kind=default"),
        (ROUTE, "layers=-1 # -1, -2", "layers=-1", "layers=-1,-2"),
        (ROUTE, "layers=-1 # one, two", "layers=-1", "layers=-1,0"),
        (ROUTE, "layers=-1,", "layers=-1", "layers=-1,0"),
        ("[conv] [conv] [shortcut]", "from=-1 # a, b", "from=-1", "from=-1,0"),
    ],
)
def test_load_resolves_ambiguous_line_by_fork_or_suggested_edit(
    layers, line, literal_line, alexeyab_line, tmp_path
):
    with pytest.raises(InputError) as exc_info:
        load_model(tmp_path, layers, line)
    assert line in exc_info.value.cause
    assert f" {alexeyab_line} " in exc_info.value.fix
    for fork, equivalent_line in {"alexeyab": alexeyab_line, "hank-ai": literal_line}.items():
        model = load_model(tmp_path, layers, line, fork=fork)
        assert model.layers == load_model(tmp_path, layers, equivalent_line).layers
        assert model.sources.read_as_fork == (fork == "alexeyab")


@pytest.mark.parametrize(
    ("layers", "line"),
    [
        ("[conv]", "activation=relu # every fork agrees"),
        ("[conv]", "filters=3 # one, two"),
        (ROUTE, "layers=-1 # no comma"),
        (HEAD, "mask=0 # 1, 2"),
        ("[conv] [conv] [sam]", "from=0 # 1, 2"),
        ("[conv] [conv] [shortcut] from=0", "weights_type=per_channel # Darknet would stop"),
    ],
)
def test_load_accepts_comment_that_no_fork_misparses(layers, line, tmp_path):
    model = load_model(tmp_path, layers, line)
    assert (model.layers, model.notes) == (
        load_model(tmp_path, layers, line.split("#")[0]).layers,
        (),
    )


def test_load_pytorch_fork_treats_commented_activation_as_linear(tmp_path):
    model = load_model(tmp_path, "[conv]", "activation=leaky # good", fork="ultralytics")
    assert model.layers[0].activation == "linear"


def test_load_lenient_fork_parses_numeric_prefix(tmp_path):
    assert load_model(tmp_path, "[conv] filters=4px", fork="pjreddie").layers[0].shape[0] == 4
    with pytest.raises(InputError, match=r"`filters`.*`4px`"):
        load_model(tmp_path, "[conv] filters=4px", fork="hank-ai")


def test_load_requires_fork_for_shortcut_factors_with_alexeyab_header(tmp_path):
    cfg_path = write_cfg(tmp_path, "[conv] [conv] [shortcut] from=0 alpha=2 beta=3")
    save_weights(cfg_path, darknet2trt.load(cfg_path, random_weights=True))
    with pytest.raises(InputError, match=r'(?s)`alpha`.*fork="pjreddie".*fork="alexeyab"'):
        darknet2trt.load(cfg_path)
    for fork, (alpha, beta) in {"pjreddie": (2, 3), "alexeyab": (1, 1)}.items():
        model = darknet2trt.load(cfg_path, fork=fork)
        source_output, previous_output, shortcut_output = model.layer_outputs(
            create_random_input(model)
        )
        np.testing.assert_allclose(
            shortcut_output, alpha * previous_output + beta * source_output, rtol=1e-6
        )


def test_load_reports_all_unknown_keys_in_one_error(tmp_path):
    with pytest.raises(InputError) as exc_info:
        create_random_model(tmp_path, "[conv] filter=2 odd=1 [conv] odd=2 [maxpool] strange=1")
    error_lines = exc_info.value.cause.splitlines()
    assert error_lines[1::2] == ["  6 | filter=2", "  7 | odd=1", "  11 | strange=1"]
    assert re.search(r"`odd` \(\D*1\D*\)", error_lines[2])


def test_load_with_fork_ignores_key_of_related_layer_type(tmp_path):
    model = load_model(
        tmp_path,
        "[connected] cbn=1 [upsample] stride=8 [local_avgpool] stride=2 antialiasing=1",
        fork="alexeyab",
    )
    assert (model.layers[0].epsilon, model.layers[2].shape) == (None, (1, 4, 4))
    assert [re.findall(r"`(\w+)`", note)[0] for note in model.notes] == ["cbn", "antialiasing"]


@pytest.mark.parametrize(
    ("layers", "key_line"),
    [
        ("[conv]", "sparse=1"),
        ("[batchnorm]", "filters=3"),
        ("[upsample]", "size=2"),
        ("[maxpool]", "activation=linear"),
        (HEAD, "bias_match=1"),
        ("[conv] filters=6 [region] classes=1 anchors=1,1", "ignore_thresh=.5"),
        ("[connected] output=6 [detection] side=1 coords=4", "boxes=1"),
    ],
)
def test_load_accepts_key_with_no_effect_on_inference(layers, key_line, tmp_path):
    model = load_model(tmp_path, layers, key_line)
    assert (model.layers, model.notes) == (load_model(tmp_path, layers).layers, ())


@pytest.mark.parametrize(
    ("layers", "is_bounded"),
    [
        ("[conv] filters=6 [dropout] [upsample] [maxpool]", True),
        ("[conv] filters=6 activation=linear [logistic]", True),
        ("[conv] filters=3 [conv] filters=3 activation=linear [route] layers=0,1", False),
        ("[conv] filters=6 [upsample] scale=2", False),
        ("[conv] filters=6 [conv] filters=6 [shortcut] from=0", False),
    ],
)
def test_new_coords_requires_sigmoid_on_every_input_value(layers, is_bounded, tmp_path):
    layers += " [yolo] classes=1 anchors=1,1 new_coords=1"
    if is_bounded:
        assert load_model(tmp_path, layers).notes == ()
    else:
        with pytest.raises(InputError, match=r"activation=logistic.*scale_x_y=2,"):
            load_model(tmp_path, layers, fork="alexeyab")
