// Kernel parameters. kernel_params.py declares the same structures, field for field. The namespace
// `darknet` comes from plugins/include/darknet2trt.h, which is compiled first.

using darknet::Box;

// A candidate: the bits of its score << 32 | ~row. Positive floats sort as their bits do, and the
// inverted row breaks ties as NumPy does.
using SortKey = unsigned long long;

struct alignas(16) Word { unsigned int parts[4]; };

struct alignas(16) Detection {
  Box box;  // in the image's pixels
  long long class_id;
  float score, padding;
};

// The result counts of one image.
struct alignas(16) DetectionCounts {
  int detection_count;
  int max_candidate_count;  // over all classes; set only if a class exceeds its capacity
  int has_non_finite;
  int padding;
};

// The fields are documented in media/yuv_image.py.
struct YuvConversion {
  float luma_offset, luma_gain, red_v, green_u, green_v, blue_u;
  bool rounds_down;
};

// The fields are documented in runtime/image_view.py.
struct PlaneAxis {
  long long stride;
  int shift;
  bool is_packed;
};

struct Plane {
  long long offset;
  PlaneAxis y, x;
};

// How an image is stored, and how it maps to the network's input.
struct LayoutParams {
  Plane planes[3];           // Y, U and V, or else only the first is used
  long long channel_stride;  // 0 for gray, negative for a reversed view
  darknet::Span x, y;
  YuvConversion yuv;
  bool is_yuv, has_alpha;
};

// One image of a batch. It holds every value that changes between launches, so that one CUDA graph
// can process frames of any size.
struct ImageParams {
  const Word* upload_source;
  Word* upload_destination;
  long long upload_word_count;
  const unsigned char* pixels;  // null if the network's input is already filled
  LayoutParams layout;
  bool is_active, is_agnostic;
  float score_threshold, nms_threshold;
  int capacity;                // of `detections`, and of each class's candidates
  SortKey* candidates;         // per class
  SortKey* sorted_candidates;  // per class, by descending score
  Detection* detections;       // in host memory, by descending score
  DetectionCounts counts;      // must be last: `init_params` zeroes the tail
};

// The values that are constant between launches. This is every kernel's only argument.
struct KernelParams {
  ImageParams* host_images;
  ImageParams* images;
  float* input;
  const Box* boxes;
  const float* scores;      // for a classifier, its output
  const float* objectness;  // null unless the threshold applies to it
  int* candidate_counts;    // per image and class; after NMS, of the kept candidates
  float* host_output;       // for a classifier
  int batch_size, channel_count, height, width, box_count, class_count;
  int has_padding;  // 1 pads the area outside the image; 0 replicates the edge pixels
  int uses_beta;    // whether NMS subtracts the DIoU center distance penalty
  float pad_value, beta;
};

__device__ inline long long get_thread_index() {
  return (long long)blockIdx.x * blockDim.x + threadIdx.x;
}

__device__ inline long long get_grid_stride() { return (long long)gridDim.x * blockDim.x; }
