import shutil
from dataclasses import replace

import pytest

import darknet2trt
from darknet2trt.deploy.model_artifact import ModelArtifact
from darknet2trt.engine import tensorrt_compat
from darknet2trt.engine.manifest import read_engine
from darknet2trt.options import TensorRTVariant
from tests.model_fixtures import SHAPES_CFG


@pytest.fixture(scope="session")
def rtx_engine(tmp_path_factory):
    if not tensorrt_compat.is_installed(TensorRTVariant.RTX):
        pytest.skip("needs TensorRT-RTX")
    engine_path = tmp_path_factory.mktemp("engine") / "shapes.engine"
    darknet2trt.load(SHAPES_CFG).build(engine_path, tensorrt="rtx", check=False)
    return engine_path


@pytest.fixture
def create_plan_artifact(rtx_engine):
    """A factory of engine artifacts with overridden manifest fields. No export parses the plan."""
    plan, rtx_manifest = read_engine(rtx_engine)

    def create_artifact(**manifest_fields):
        manifest = replace(
            rtx_manifest,
            tensorrt=TensorRTVariant.CLASSIC,
            tensorrt_version="10.16.0",
            **manifest_fields,
        )
        return ModelArtifact(
            "shapes", plan, manifest, manifest.signature, manifest.recipe, manifest.batch, ()
        )

    return create_artifact


@pytest.fixture
def copy_shapes_model(tmp_path):
    """A function that copies the demo model to `stem`, with optional new `class_names`."""

    def copy_model(stem, class_names=None):
        for suffix in ".cfg", ".weights":
            shutil.copy(SHAPES_CFG.with_suffix(suffix), tmp_path / f"{stem}{suffix}")
        if class_names:
            (tmp_path / f"{stem}.names").write_text("\n".join(class_names), "utf-8")
        return tmp_path / f"{stem}.cfg"

    return copy_model
