"""Detect the fork that trained a model. This matters only where forks compute differently."""

from collections.abc import Sequence
from dataclasses import dataclass

from darknet2trt.errors import format_option
from darknet2trt.model.cfg import Section
from darknet2trt.options import Fork

Version = tuple[int, int, int]

PJREDDIE_VERSION = (0, 2, 0)
ALEXEYAB_VERSION = (0, 2, 5)
"""hank-ai's Darknet and the PyTorch projects also write this version."""

# `get_candidate_forks` looks for these in the `fork_reason` of stored files: do not change them.
_ASSUMED_PREFIX = "assumed"
_PYTORCH_POSSIBLE_SUFFIX = "; PyTorch projects write such files too"


@dataclass(frozen=True)
class _Dialect:
    """Cfg features that only some forks support. Each field is a whitespace-separated list."""

    sections: str = ""
    keys: str = ""
    shortcut_keys: str = ""
    list_keys: str = ""
    activations: str = ""

    def find_evidence(self, sections: Sequence[Section]) -> str | None:
        """Describe the first feature of this dialect in `sections`, or return None."""
        for section in sections:
            if section.name in self.sections.split():
                return f"the cfg has [{section.name}]"
            keys = self.keys.split()
            if section.name == "shortcut":
                keys += self.shortcut_keys.split()
            for key in section.options:
                value = section.get_line(key).value
                if (
                    key in keys
                    or (key == "activation" and value in self.activations.split())
                    or (key in self.list_keys.split() and "," in value)
                ):
                    return f"the cfg has {key}={value[:40]}"
        return None


_PJREDDIE = _Dialect(
    sections="deconvolutional deconv logistic l2norm",
    keys="flatten extra background numload",
    shortcut_keys="alpha beta",
)
_ALEXEYAB = _Dialect(
    sections="""
        reorg3d local_avgpool local_avg sam scale_channels gaussian_yolo contrastive implicit empty
        silence
    """,
    keys="""
        weights_type scale_x_y new_coords nms_kind letter_box group_id stride_x stride_y dilation
        antialiasing share_index cbn maxpool_depth bin_output mosaic cutmix iou_loss iou_normalizer
    """,
    list_keys="from",
    activations="relu6 revleaky gelu swish mish hard_mish",
)
_NOT_PYTORCH = _Dialect(
    sections="reorg3d gaussian_yolo contrastive implicit empty connected batchnorm region",
    keys="""
        weights_type new_coords group_id dilation antialiasing share_index cbn maxpool_depth xnor
    """,
)
_YOLOR = _Dialect(
    sections="""
        implicit_add implicit_mul implicit_cat implicit_add_2d implicit_mul_2d implicit_cat_2d
        shift_channels control_channels select_channels alternate_channels shift_channels_2d
        control_channels_2d select_channels_2d alternate_channels_2d route2 route3
    """
)
_PYTORCH_KEYS = """
    batch_normalize filters size stride stride_x stride_y pad groups activation layers from mask
    anchors classes num jitter ignore_thresh truth_thresh random scale_x_y beta_nms nms_kind
    iou_loss iou_normalizer cls_normalizer iou_thresh atoms na nc
"""
"""The layer keys that ScaledYOLOv4 supports. It aborts on any other key."""


def detect_fork(sections: Sequence[Section], version: Version | None) -> tuple[Fork, str]:
    """Return the fork and the reason for choosing it.

    The cfg takes precedence over the header `version`, because exporters write arbitrary headers.
    """
    if reason := _YOLOR.find_evidence(sections):
        return Fork.SCALED_YOLOV4, reason
    is_pytorch_compatible = _is_pytorch_compatible(sections)
    if is_pytorch_compatible and (reason := _find_pytorch_evidence(sections, version)):
        return Fork.SCALED_YOLOV4, reason
    fork, reason = _detect_darknet_fork(sections, version)
    if is_pytorch_compatible and fork is Fork.ALEXEYAB:
        reason += _PYTORCH_POSSIBLE_SUFFIX
    return fork, reason


def get_candidate_forks(fork: Fork, fork_reason: str) -> tuple[Fork, ...]:
    """Return the other forks that may have trained a model; empty if `fork` is certain."""
    candidates: list[Fork] = []
    if fork_reason.startswith(_ASSUMED_PREFIX):
        candidates.append(Fork.ULTRALYTICS if fork.is_pytorch else Fork.PJREDDIE)
    if fork_reason.endswith(_PYTORCH_POSSIBLE_SUFFIX):
        candidates += [Fork.ULTRALYTICS, Fork.SCALED_YOLOV4]
    return tuple(candidates)


def is_early_pjreddie(version: Version | None) -> bool:
    """Detect pjreddie's first format, whose `version` bytes are learning rate, momentum, decay."""
    return version is not None and max(version[:2]) > 1000


def _detect_darknet_fork(sections: Sequence[Section], version: Version | None) -> tuple[Fork, str]:
    pjreddie_evidence, alexeyab_evidence = (
        _PJREDDIE.find_evidence(sections),
        _ALEXEYAB.find_evidence(sections),
    )
    if pjreddie_evidence and not alexeyab_evidence:
        return Fork.PJREDDIE, pjreddie_evidence
    if alexeyab_evidence and not pjreddie_evidence:
        return Fork.ALEXEYAB, alexeyab_evidence
    if version is None:
        return (
            Fork.ALEXEYAB,
            f"{_ASSUMED_PREFIX}, as the cfg fits either and there is no weights header",
        )
    if is_early_pjreddie(version):
        return Fork.PJREDDIE, "the weights header is of pjreddie's earliest kind"
    header_evidence = f"the weights header is {'.'.join(map(str, version))}"
    if version == PJREDDIE_VERSION:
        return Fork.PJREDDIE, header_evidence
    if version == ALEXEYAB_VERSION:
        return Fork.ALEXEYAB, header_evidence
    return Fork.ALEXEYAB, f"{_ASSUMED_PREFIX}, as the cfg fits either and {header_evidence}"


def _is_pytorch_compatible(sections: Sequence[Section]) -> bool:
    has_yolo = any(section.name == "yolo" for section in sections)
    return has_yolo and not _NOT_PYTORCH.find_evidence(sections)


def _find_pytorch_evidence(sections: Sequence[Section], version: Version | None) -> str | None:
    """Describe the evidence for ScaledYOLOv4, or return None.

    Raises InputError if a feature rules out standard Darknet but does not identify the fork.
    """
    if any(section.name == "convolutional" and "pad" not in section for section in sections):
        return None  # ScaledYOLOv4 aborts on such a layer
    all_keys_supported = not any(
        section.find_unknown_keys(_PYTORCH_KEYS.split()) for section in sections[1:]
    )
    if all_keys_supported and any(
        section.name == "reorg" and not section.options for section in sections
    ):
        return "the cfg has YOLOR's [reorg], without a stride"
    for section in sections:
        if section.name == "route_lhalf":
            feature, key = "a half route", None
            alternative = (
                f"{format_option('fork', 'ultralytics')} for PyTorch_YOLOv4's u3_preview branch"
            )
        elif all_keys_supported and section.get_line("activation").value == "silu":
            feature, key = "activation=silu", "activation"
            alternative = "write activation=swish for a Darknet to which SiLU was added"
        else:
            continue
        if version is None:
            return f"{_ASSUMED_PREFIX}, as the cfg has {feature} and there is no weights header"
        raise section.create_error(
            f"has {feature}, which standard Darknet does not support. The projects that support "
            "it decode boxes differently",
            f"pass {format_option('fork', 'scaled-yolov4')} if ScaledYOLOv4, YOLOR or "
            f"PyTorch_YOLOv4's master branch trained the model, or {alternative}",
            key,
        )
    return None
