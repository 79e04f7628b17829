"""A proxy for the TensorRT module. The module itself is not modified."""

from tests.fake_cuda import plans, runtime
from tests.trt_interpreter.network_reader import read_network


class Api:
    """Forwards to `module`, with a recording Builder and a fake Runtime."""

    def __init__(self, module):
        self._module = module
        self.Builder = _create_recording_builder_class(module)
        self.Runtime = self._create_runtime
        for fake_class, real_name in runtime.REAL_CLASSES.items():
            extra_names = {name for name in vars(fake_class) if not name.startswith("_")}
            extra_names -= set(dir(getattr(module, real_name)))
            assert not extra_names, f"{real_name} has no {extra_names}"

    def __getattr__(self, name):
        return getattr(self._module, name)

    def _create_runtime(self, logger):
        assert isinstance(logger, self._module.ILogger)
        return runtime.Runtime(self._module, logger)


def _create_recording_builder_class(module):
    class Builder(module.Builder):
        """TensorRT's Builder, which also saves the network definition of each plan."""

        _profile = None

        def __del__(self):
            """Override the inherited method, which only emits a deprecation warning."""

        def create_optimization_profile(self):
            self._profile = super().create_optimization_profile()
            return self._profile

        def build_serialized_network(self, network, config):
            plan = super().build_serialized_network(network, config)
            if plan is not None:
                definition = read_network(module, network)
                input_shapes = [definition.input.shape]
                if config.num_optimization_profiles:
                    input_shapes = self._profile.get_shape(definition.input.name)
                plans.save_plan(
                    plan, definition, range(input_shapes[0][0], input_shapes[-1][0] + 1)
                )
            return plan

    return Builder
