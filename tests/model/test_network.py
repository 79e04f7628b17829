from dataclasses import replace

import pytest

import darknet2trt
from tests.model_fixtures import SHAPES_CFG


@pytest.mark.parametrize(
    ("field_overrides", "error_pattern"),
    [
        ({"width": 0}, r"signature\.width .* 1, .* 0\n"),
        ({"boxes": -1}, r"signature\.boxes .* 0, .* -1\n"),
        ({"boxes": 0, "output_shape": (2, 2)}, r"signature\.output_shape .* 4 .*classes=3"),
        ({"names": ("a", "b")}, r"signature\.names .* 2 .*classes=3"),
        ({"parents": (-1,)}, r"signature\.parents .* 1 .*classes=3"),
        ({"parents": (-1, 0, 2)}, r"signature\.parents\[2\] .*\[-1, 1\].* 2\n"),
    ],
)
def test_signature_rejects_invalid_field(field_overrides, error_pattern):
    signature = darknet2trt.load(SHAPES_CFG).signature
    with pytest.raises(darknet2trt.InputError, match=error_pattern):
        replace(signature, **field_overrides)
