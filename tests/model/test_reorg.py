import pytest

import darknet2trt
from tests.model_fixtures import create_random_model, write_cfg


@pytest.mark.parametrize(
    ("section_text", "error_pattern"),
    [
        ("[reorg] stride=0", "`stride`.* 1, .* 0\n"),
        ("[reorg3d] stride=-2", "`stride`.* 1, .* -2\n"),
        ("[reorg] stride=4", "channels.* 16 .*`stride`.* 4\n"),
        ("[reorg] stride=2", "stride 2.* 6x9"),
        ("[reorg3d] stride=2", "stride 2.* 6x9"),
        ("[reorg] stride=3 reverse=1", "channels.* 9 .*`stride`.* 4\n"),
        ("[reorg] extra=2 reverse=1", "`reverse`.* 1,.*`extra`"),
        ("[reorg] extra=2 flatten=1", "`flatten`.* 1,.*`extra`"),
        ("[reorg3d] reverse=1", r"\[reorg3d\] `reverse`.* 1,"),
    ],
)
def test_reorg_rejects_undefined_configuration(section_text, error_pattern, tmp_path):
    with pytest.raises(darknet2trt.InputError, match=error_pattern):
        create_random_model(tmp_path, section_text, channels=4, height=6, width=9)


@pytest.mark.parametrize("reorg_keys", ["", "reverse=1", "flatten=1", "extra=2"])
def test_reorg_mode_is_independent_of_input_size(reorg_keys, tmp_path):
    cfg_path = write_cfg(tmp_path, f"[reorg] stride=2 {reorg_keys}", channels=4)
    default_layer, resized_layer = (
        darknet2trt.load(cfg_path, random_weights=True, size=input_size).layers[0]
        for input_size in (None, "4x6")
    )
    assert resized_layer.mode == default_layer.mode
    assert resized_layer.shape != default_layer.shape
