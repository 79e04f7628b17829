"""The `inspect` command."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from darknet2trt.cli import terminal
from darknet2trt.cli.arguments import EngineOrModel, ModelOptions, add_model_options
from darknet2trt.errors import convert_options_to_flags
from darknet2trt.storage.file_extensions import is_model_file

if TYPE_CHECKING:
    from darknet2trt.model.layers import Layer
    from darknet2trt.model.network import Network


@add_model_options
def handle_inspect(
    options: ModelOptions,
    engine_or_model: EngineOrModel,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show a model's layers (no weights are needed), or an engine's metadata."""
    if is_model_file(engine_or_model):
        network = options.load(engine_or_model, structure_only=True)
        (_print_model_json if as_json else _print_model)(network)
    else:
        from darknet2trt.workflows.model_source import reject_load_options

        reject_load_options(options)
        _print_metadata(engine_or_model, as_json)


def _print_metadata(path: Path, as_json: bool) -> None:
    from darknet2trt.cli.summary import format_engine_summary, format_metadata_summary
    from darknet2trt.engine.manifest import Manifest
    from darknet2trt.runtime.backend_factory import read_metadata

    metadata = read_metadata(path)
    if as_json:
        print(json.dumps(asdict(metadata)))
    elif isinstance(metadata, Manifest):
        terminal.print_summary(format_engine_summary(path, metadata))
    else:
        terminal.print_summary(format_metadata_summary(metadata, "FP32"))


def _print_model_json(network: "Network") -> None:
    def create_layer_record(layer: "Layer") -> dict[str, Any]:
        keys = "index", "line", "sources", "shape", "activation", "parameters", "flops"
        return {"type": layer.sections[0], **{name: getattr(layer, name) for name in keys}}

    keys = "parameters", "flops", "fork", "fork_reason", "fit_reason"
    record = {name: getattr(network, name) for name in keys}
    record["notes"] = [convert_options_to_flags(note) for note in network.notes]
    record["training"] = network.training and {
        **asdict(network.training),
        "ended_in_burn_in": network.training.ended_in_burn_in,
    }
    layers = [create_layer_record(layer) for layer in network.layers]
    print(json.dumps({**record, "signature": asdict(network.signature), "layers": layers}))


def _print_model(network: "Network") -> None:
    from darknet2trt.cli import summary
    from darknet2trt.model.layers.layer import format_shape
    from darknet2trt.workflows.model_source import format_model_choices

    rows = (
        (
            layer.index,
            layer.line,
            layer.sections[0],
            _format_layer_details(layer),
            format_shape(layer.shape),
            f"{layer.parameters:,}" if layer.parameters else "",
            f"{layer.flops / 1e6:,.1f}" if layer.flops else "",
        )
        for layer in network.layers
    )
    headings = "layer", "line", "type", "", "output", "parameters", "MFLOPs"
    terminal.print_table(headings, rows, "rrllrrr")
    print()
    totals = {"parameters": f"{network.parameters:,}", "GFLOPs": f"{network.flops / 1e9:,.3f}"}
    terminal.print_summary(
        summary.format_signature_summary(network.signature)
        | totals
        | summary.format_training_summary(network.training)
        | format_model_choices(network)
    )


def _format_layer_details(layer: "Layer") -> str:
    details = []
    if layer.sources != (layer.index - 1,):
        details.append(f"from {', '.join(map(str, layer.sources))}")
    if window := getattr(layer, "window", None):
        strides = dict.fromkeys(layer.blur.stride if layer.blur else window.stride)
        details.append(f"{window.size}x{window.size}/{','.join(map(str, strides))}")
    if (groups := getattr(layer, "groups", 1)) > 1:
        details.append(f"{groups} groups")
    if layer.activation != "linear":
        details.append(layer.activation)
    return " ".join(details)
