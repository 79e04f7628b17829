// Darknet's stretch, letterbox and crop. Compiled without fused multiply-add, the result is
// bit-identical to that of reference/preprocess.py.

using darknet::detail::Sample;

// The two source indices that one resized pixel interpolates along one axis. A packed axis stores
// only these, as its pair number `pair_index`.
struct AxisSample {
  Sample sample;
  int pair_index;
};

// Converts the two indices of `source` to byte offsets along `axis`, starting at `offset`.
__device__ inline Sample locate_samples(const PlaneAxis& axis, AxisSample source,
                                        long long offset) {
  Sample sample = source.sample;
  const long long first = axis.is_packed ? 2 * source.pair_index : sample.first >> axis.shift;
  const long long second = axis.is_packed ? first + 1 : sample.second >> axis.shift;
  sample.first = offset + first * axis.stride;
  sample.second = offset + second * axis.stride;
  return sample;
}

__device__ inline int get_pair_index(const darknet::Span& span, int input_index) {
  using darknet::detail::clamp_to_resized;
  return clamp_to_resized(span, input_index) - clamp_to_resized(span, 0);
}

__device__ inline unsigned char round_to_byte(float level) {
  return (unsigned char)min(max(level + 0.5f, 0.0f), 255.0f);
}

// Converts `pixel` from YUV to RGB in place.
__device__ inline void convert_to_rgb(const YuvConversion& yuv, unsigned char* pixel) {
  auto multiply = [&](float a, float b) { return yuv.rounds_down ? floorf(a * b) : a * b; };
  const float luma = multiply(yuv.luma_gain, pixel[0] - yuv.luma_offset);
  const float u = pixel[1] - 128, v = pixel[2] - 128;
  pixel[0] = round_to_byte(luma + multiply(yuv.red_v, v));
  pixel[1] = round_to_byte(luma + multiply(yuv.green_u, u) + multiply(yuv.green_v, v));
  pixel[2] = round_to_byte(luma + multiply(yuv.blue_u, u));
}

// Converts the four sampled pixels of a YUV image to the 2x2 RGB image `patch`. As in FFmpeg,
// chroma is not interpolated.
__device__ inline void read_yuv_patch(const ImageParams& image, AxisSample x_source,
                                      AxisSample y_source, unsigned char (&patch)[2][2][3]) {
  for (int index = 0; index < 3; ++index) {
    const Plane& plane = image.layout.planes[index];
    const Sample columns = locate_samples(plane.x, x_source, 0);
    const Sample rows = locate_samples(plane.y, y_source, plane.offset);
    for (int y = 0; y < 2; ++y)
      for (int x = 0; x < 2; ++x)
        patch[y][x][index] =
            image.pixels[(y ? rows.second : rows.first) + (x ? columns.second : columns.first)];
  }
  for (int y = 0; y < 2; ++y)
    for (int x = 0; x < 2; ++x) convert_to_rgb(image.layout.yuv, patch[y][x]);
}

extern "C" __global__ void preprocess_images(KernelParams params) {
  using namespace darknet::detail;
  const ImageParams& image = params.images[blockIdx.y];
  const LayoutParams& layout = image.layout;
  const int area = params.height * params.width, pixel_index = (int)get_thread_index();
  if (!image.pixels || pixel_index >= area) return;
  float* input = params.input + (long long)blockIdx.y * params.channel_count * area + pixel_index;

  const int column = pixel_index % params.width, row = pixel_index / params.width;
  if (params.has_padding && (is_outside(layout.x, column) || is_outside(layout.y, row))) {
    for (int index = 0; index < params.channel_count; ++index)
      input[index * area] = params.pad_value;
    return;
  }

  // With a stride of 1, a sample holds indices.
  Sample x_sample = sample_column(layout.x, 1, column), y_sample = sample_row(layout.y, 1, row);
  const AxisSample x_source{x_sample, get_pair_index(layout.x, column)};
  const AxisSample y_source{y_sample, get_pair_index(layout.y, row)};
  Channel channel{image.pixels, layout.channel_stride, 0, params.channel_count == 1};
  unsigned char patch[2][2][3];
  if (layout.is_yuv) {
    read_yuv_patch(image, x_source, y_source, patch);
    channel.pixels = (const unsigned char*)patch, channel.stride = 1;
    x_sample.first = 0, x_sample.second = sizeof patch[0][0];
    y_sample.first = 0, y_sample.second = sizeof patch[0];
  } else {
    x_sample = locate_samples(layout.planes[0].x, x_source, 0);
    y_sample = locate_samples(layout.planes[0].y, y_source, layout.planes[0].offset);
  }
  for (; channel.index < params.channel_count; ++channel.index) {
    channel.is_opaque = channel.index == 3 && !layout.has_alpha;
    input[channel.index * area] = channel.blend(x_sample, y_sample);
  }
}
