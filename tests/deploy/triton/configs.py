import pytest


def read_config(model_directory):
    """Parse config.pbtxt with Triton's schema, which rejects unknown fields and wrong types."""
    text_format = pytest.importorskip("google.protobuf.text_format")
    schema = pytest.importorskip("tritonclient.grpc.model_config_pb2")
    return text_format.Parse(
        (model_directory / "config.pbtxt").read_text("utf-8"), schema.ModelConfig()
    )


def get_tensor_dims(config):
    return {tensor.name: list(tensor.dims) for tensor in (*config.input, *config.output)}


def edit_config(model_directory, old_text, new_text):
    config_path = model_directory / "config.pbtxt"
    assert old_text in config_path.read_text("utf-8")
    config_path.write_text(config_path.read_text("utf-8").replace(old_text, new_text), "utf-8")
