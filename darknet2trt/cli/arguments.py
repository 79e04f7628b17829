"""Options and arguments that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer
from typer.models import ArgumentInfo

from darknet2trt.errors import InputError
from darknet2trt.options import (
    DEFAULT_NMS,
    DEFAULT_THRESHOLD,
    Fork,
    ResizeMode,
    check_bit_depth,
)
from darknet2trt.redaction import reject_url

if TYPE_CHECKING:
    from darknet2trt.model.network import Network

EngineOrModel = Annotated[
    Path,
    typer.Argument(
        metavar="ENGINE|MODEL", help="An engine, or a .cfg, .wts or .onnx file to run on the CPU."
    ),
]
BatchOption = Annotated[
    str,
    typer.Option(metavar="N|MIN:OPT:MAX", help="A fixed batch size, or a range of batch sizes."),
]
ThresholdOverrideOption = Annotated[
    float | None,
    typer.Option(
        metavar="T",
        help=f"Keep detections with a score above T. Default: as built, or {DEFAULT_THRESHOLD}.",
    ),
]
AgnosticNmsOption = Annotated[
    bool, typer.Option("--agnostic-nms", help="Keep one box per object, whatever its class.")
]
NmsOverrideOption = Annotated[
    float | None,
    typer.Option(
        metavar="T",
        help="Suppress a box whose IoU with a higher-scoring box exceeds T. Default: as built, or "
        f"{DEFAULT_NMS}.",
    ),
]
StoredThresholdOption = Annotated[
    float | None, typer.Option(metavar="T", help="Store T as the default score threshold.")
]
StoredNmsOption = Annotated[
    float | None, typer.Option(metavar="T", help="Store T as the default NMS threshold.")
]
DeviceOption = Annotated[int, typer.Option(metavar="N", help="The index of the GPU to use.")]
BitDepthOption = Annotated[
    int | None,
    typer.Option(
        metavar="BITS",
        callback=check_bit_depth,
        help="The bit depth of unscaled sensor data in 16-bit images. Default: from the file.",
    ),
]
NoOptimizeOption = Annotated[
    bool, typer.Option("--no-optimize", help="Skip the graph optimization passes.")
]

_WEIGHTS_SUFFIXES = (".weights", ".backup")
_WEIGHTS_ARGUMENT = inspect.Parameter(
    "weights_file",
    inspect.Parameter.KEYWORD_ONLY,
    default=None,
    annotation=Annotated[
        Path | None, typer.Argument(metavar="[WEIGHTS]", help="The same as --weights.")
    ],
)


@dataclass(frozen=True)
class ModelOptions:
    """The options that control how a model is loaded."""

    weights: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The weights. Default: the .weights file next to the cfg."
        ),
    ] = None
    random_weights: Annotated[
        bool, typer.Option("--random-weights", help="Use seeded random weights, to test a cfg.")
    ] = False
    names: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .names or .data file. Default: next to the model."),
    ] = None
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help="Override the cfg's input size.")
    ] = None
    fit: Annotated[
        ResizeMode | None,
        typer.Option(help="How images are resized to the input size. Default: as in training."),
    ] = None
    fork: Annotated[
        Fork | None,
        typer.Option(help="The Darknet fork to follow. Default: detected from the files."),
    ] = None

    def load(self, model_path: Path, *, structure_only: bool = False) -> "Network":
        """Load `model_path` with these options. With `structure_only`, the weights are not read."""
        from darknet2trt.model.loader import LoadRequest, load_network

        request = LoadRequest.create(model_path, **vars(self))
        return load_network(request, structure_only=structure_only)

    def merge_weights(self, weights_path: Path | None) -> "ModelOptions":
        """Return a copy whose `weights` is `weights_path` (the WEIGHTS argument), if it is set."""
        if weights_path:
            reject_url(weights_path)
        if weights_path and self.weights:
            raise InputError(
                f"expected one weights file, got WEIGHTS {weights_path} "
                f"and --weights {self.weights}",
                "pass either WEIGHTS or --weights",
            )
        return replace(self, weights=weights_path or self.weights)


def add_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the `options` parameter of `command` with the fields of ModelOptions, for Typer.

    A weights file may also follow the model argument: as a separate argument or, if `command` takes
    a list of files at that position, as the first item of the list.
    """
    _, model_parameter, *other_parameters = inspect.signature(command).parameters.values()
    model_parameters = inspect.signature(ModelOptions).parameters
    list_parameter = next(
        (parameter for parameter in other_parameters if _is_list_argument(parameter)), None
    )
    parameters = [model_parameter, *other_parameters, *model_parameters.values()]
    if not list_parameter:
        parameters.insert(1, _WEIGHTS_ARGUMENT)
    # The list of `eval` holds only weights files, and the command receives all of them.
    media_parameter = (
        None if list_parameter and list_parameter.name == "weights_files" else list_parameter
    )

    @functools.wraps(command)
    def run_command(weights_file: Path | None = None, **arguments: Any) -> None:
        _reject_urls(arguments)
        options = ModelOptions(**{name: arguments.pop(name) for name in model_parameters})
        paths = arguments[media_parameter.name] if media_parameter else None
        if media_parameter and paths and paths[0].lower().endswith(_WEIGHTS_SUFFIXES):
            weights_file = Path(paths.pop(0))
            if not paths and media_parameter.default is media_parameter.empty:
                raise InputError(
                    f"expected a SOURCE after the weights file {weights_file}, got none",
                    "add an image or a video",
                )
        command(options=options.merge_weights(weights_file), **arguments)

    keyword_parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters
    ]
    run_command.__signature__ = inspect.Signature(keyword_parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _reject_urls(arguments: dict[str, Any]) -> None:
    """Reject URLs except in `sources`, because an error message could expose a URL's password."""
    for name, argument in arguments.items():
        for value in argument if isinstance(argument, list) else [argument]:
            if name != "sources" and isinstance(value, str | Path):
                reject_url(value)


def _is_list_argument(parameter: inspect.Parameter) -> bool:
    value_type, parameter_info = get_args(parameter.annotation)
    return isinstance(parameter_info, ArgumentInfo) and value_type in (list[str], list[str] | None)
