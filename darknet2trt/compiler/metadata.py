"""The metadata stored with an engine or an ONNX file."""

from dataclasses import dataclass

from darknet2trt.compiler.pipeline import BuildConfig
from darknet2trt.model.network import Network, Signature, Sources
from darknet2trt.options import Batch, Fork


@dataclass(frozen=True, kw_only=True)
class ModelMetadata:
    """How a model was built, and how to run it. The field names are JSON keys."""

    batch: Batch
    recipe: BuildConfig
    """The build configuration."""
    fork: Fork
    fork_reason: str
    """Why `fork` was selected."""
    fit_reason: str
    """Why the resize mode, `signature.fit`, was selected."""
    sources: Sources
    signature: Signature


def create_metadata(network: Network, config: BuildConfig, batch: Batch) -> ModelMetadata:
    """Return the metadata for `network` built with `config` and `batch`."""
    return ModelMetadata(
        batch=batch,
        recipe=config,
        fork=network.fork,
        fork_reason=network.fork_reason,
        fit_reason=network.fit_reason,
        sources=network.sources,
        signature=network.signature,
    )
