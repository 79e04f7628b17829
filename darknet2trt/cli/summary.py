"""Formats the summary lines of a model or an engine, for `inspect` and `build`."""

from pathlib import Path
from typing import TYPE_CHECKING

from darknet2trt.model.layers.layer import format_shape
from darknet2trt.model.network import Signature
from darknet2trt.workflows.model_source import format_model_choices

if TYPE_CHECKING:
    from darknet2trt.compiler.metadata import ModelMetadata
    from darknet2trt.compiler.quantization.calibration_table import Calibration
    from darknet2trt.engine.manifest import Manifest
    from darknet2trt.model.training_progress import TrainingProgress


def format_signature_summary(signature: Signature) -> dict[str, str]:
    """Return the summary lines for the input shape, the classes and the boxes."""
    names_preview = ", ".join(signature.names[:5]) + (", ..." if len(signature.names) > 5 else "")
    summary = {
        "input": f"{format_shape(signature.input_shape)} (channels x height x width)",
        "classes": f"{signature.classes} ({names_preview or 'no names file'})",
    }
    if signature.hidden_classes:
        summary["hidden"] = f"{len(signature.hidden_classes)} of the classes, marked dont_show"
    if signature.is_detector:
        summary["boxes"] = f"{signature.boxes}, with {signature.nms_kind} NMS"
    return summary


def format_training_summary(training: "TrainingProgress | None") -> dict[str, str]:
    """Return the summary lines for the training progress that a weights header records."""
    if not training:
        return {}
    if not training.images_seen:
        return {"images seen": "0 (the weights are untrained, or an exporter omitted the count)"}
    iterations_text = f"{training.iteration_count:,} iterations at batch={training.batch}"
    summary = {"images seen": f"{training.images_seen:,} ({iterations_text})"}
    if training.ended_in_burn_in:
        summary["training"] = (
            f"ended within burn_in={training.burn_in}, while the learning rate was still rising; "
            "use a later checkpoint, or train for longer"
        )
    return summary


def pluralize(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, with an "s" unless `count` is 1."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def format_int8_summary(
    calibration: "Calibration | None", fallback_precision: str
) -> dict[str, str]:
    """Return the summary lines for `calibration`. Non-INT8 layers run in `fallback_precision`."""
    if not calibration:
        return {}
    fallback_layers = {"final": calibration.final_layers, "sensitive": calibration.sensitive_layers}
    layer_count_text = pluralize(len(calibration.int8_layers), "layer")
    return {
        "in INT8": f"{calibration.int8_share:.1%} of FLOPs, in {layer_count_text}",
        f"kept in {fallback_precision}": "; ".join(
            f"{reason}: {'layers' if len(layer_indices) > 1 else 'layer'} "
            f"{', '.join(map(str, layer_indices))}"
            for reason, layer_indices in fallback_layers.items()
            if layer_indices
        ),
        "agreement": (
            f"{calibration.measure} {calibration.agreement:.3f} against FP32 "
            f"(budget {calibration.budget:g}), simulated on {calibration.trials} inputs "
            f"from {pluralize(calibration.images, 'image')}"
        ),
    }


def format_metadata_summary(metadata: "ModelMetadata", fallback_precision: str) -> dict[str, str]:
    """Return the summary lines that engines and ONNX files have in common."""
    sources, build_config = metadata.sources, metadata.recipe
    random_weights_warning = "RANDOM: its results mean nothing" if sources.random_weights else None
    signature = metadata.signature
    defaults_text = f"--threshold {signature.threshold:g} --nms {signature.nms:g}"
    return {
        "model": sources.model.path,
        "weights": random_weights_warning or (sources.weights or sources.model).path,
        "precision": build_config.precision + ("" if build_config.optimize else ", not optimized"),
        **format_int8_summary(build_config.calibration, fallback_precision),
        "batch": str(metadata.batch),
        **format_signature_summary(signature),
        **({"defaults": defaults_text} if signature.is_detector else {}),
        **format_model_choices(metadata),
    }


def format_engine_summary(path: Path, manifest: "Manifest") -> dict[str, str]:
    """Return the summary lines for the engine at `path`."""
    plugin_suffix = " and our plugin" if manifest.recipe.reorg == "plugin" else ""
    summary = {
        "engine": f"{path} ({path.stat().st_size / 1e6:.1f} MB)",
        **format_metadata_summary(manifest, "FP16"),
        "loads with": manifest.built_by + plugin_suffix,
    }
    if manifest.target:
        is_portable = manifest.target == "portable"
        summary["target"] = "portable (Ampere and later)" if is_portable else manifest.target
    return summary
