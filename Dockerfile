# Any release with CUDA 13 should work. If Triton will load the engines, match its release.
ARG BASE=nvcr.io/nvidia/tensorrt:25.10-py3

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends cmake g++ make
WORKDIR /build
# Build the plugin first, so that a change to the Python code does not recompile it.
COPY plugins plugins
RUN cmake -S plugins -B plugin && cmake --build plugin --parallel
COPY . source
RUN python3 -m pip wheel --no-deps --wheel-dir wheels ./source

FROM ${BASE}
RUN --mount=from=build,source=/build/wheels,target=/wheels \
    python3 -m pip install --no-cache-dir "$(echo /wheels/*.whl)[cpu]"
COPY --from=build /build/plugin/libdarknet_reorg.so /usr/local/lib/
ENV DARKNET2TRT_PLUGIN=/usr/local/lib/libdarknet_reorg.so XDG_CACHE_HOME=/cache
# World-writable, so that users can run with `docker run --user` and own the output files.
RUN useradd --uid 10001 --create-home darknet && install --directory --mode 1777 /cache /data
USER 10001
WORKDIR /data
# Fail the build if the base image's TensorRT cannot load the plugin.
RUN python3 -c "import tensorrt; from darknet2trt.engine import plugin; plugin.load_plugin(tensorrt)"
ENTRYPOINT ["darknet2trt"]
CMD ["--help"]
