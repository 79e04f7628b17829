// Darknet's score threshold and per-class NMS, as in reference/postprocess.py. If a buffer is too
// small, DetectionCounts gives the required size, and the host reruns the batch with a larger one.
// Class-agnostic NMS keeps the best class of each box, and stores every candidate under class 0.

constexpr int TILE_SIZE = 64;  // one bit per candidate in a 64-bit mask

__device__ inline bool is_finite(float value) { return fabsf(value) <= 3.402823466e38f; }

__device__ inline int get_class_capacity(const KernelParams& params, const ImageParams& image) {
  return min(image.capacity, params.box_count);
}

__device__ inline int get_row(SortKey key) { return (int)~(unsigned int)key; }

// Returns the candidate count of `class_id` in this block's image, or 0 if it exceeds the capacity.
__device__ inline int get_candidate_count(const KernelParams& params, const ImageParams& image,
                                          int class_id) {
  const int count = params.candidate_counts[(long long)blockIdx.y * params.class_count + class_id];
  return count <= get_class_capacity(params, image) ? count : 0;
}

__device__ inline SortKey* get_sorted_candidates(const KernelParams& params,
                                                 const ImageParams& image, int class_id) {
  return image.sorted_candidates + (long long)class_id * get_class_capacity(params, image);
}

// Returns the scores of box `row` in this block's image.
__device__ inline const float* get_scores(const KernelParams& params, int row) {
  return params.scores + ((long long)blockIdx.y * params.box_count + row) * params.class_count;
}

// Returns the first class that has the highest score in box `row`.
__device__ inline int find_best_class(const KernelParams& params, int row) {
  const float* scores = get_scores(params, row);
  int best_class = 0;
  for (int class_id = 1; class_id < params.class_count; ++class_id)
    if (scores[class_id] > scores[best_class]) best_class = class_id;
  return best_class;
}

// Appends each score above the threshold to its class's candidates, and flags NaN and infinity.
extern "C" __global__ void filter_candidates(KernelParams params) {
  ImageParams& image = params.images[blockIdx.y];
  if (!image.is_active) return;
  const long long first_row = (long long)blockIdx.y * params.box_count;
  const long long score_count = (long long)params.box_count * params.class_count;
  const float* scores = get_scores(params, 0);
  const float score_threshold = image.score_threshold;
  const float min_score = params.objectness ? 0 : score_threshold;
  const int capacity = get_class_capacity(params, image);
  bool all_finite = true;

  for (long long i = get_thread_index(); i < score_count; i += get_grid_stride()) {
    const float score = scores[i];
    all_finite &= is_finite(score);
    if (!(score > min_score)) continue;
    const int row = (int)(i / params.class_count), class_id = (int)(i % params.class_count);
    if (params.objectness && !(params.objectness[first_row + row] > score_threshold)) continue;
    if (image.is_agnostic && class_id != find_best_class(params, row)) continue;
    const int list_index = image.is_agnostic ? 0 : class_id;
    const long long count_index = (long long)blockIdx.y * params.class_count + list_index;
    const int candidate_index = atomicAdd(params.candidate_counts + count_index, 1);
    if (candidate_index < capacity)
      image.candidates[(long long)list_index * capacity + candidate_index] =
          (SortKey)__float_as_uint(score) << 32 | ~(unsigned int)row;
    else
      atomicMax(&image.counts.max_candidate_count, candidate_index + 1);
  }
  for (long long row = first_row + get_thread_index(); row < first_row + params.box_count;
       row += get_grid_stride()) {
    const Box box = params.boxes[row];
    all_finite &= is_finite(box.left) && is_finite(box.top) && is_finite(box.right) &&
              is_finite(box.bottom) && (!params.objectness || is_finite(params.objectness[row]));
  }
  if (!all_finite) atomicMax(&image.counts.has_non_finite, 1);
}

// Rank sort: a candidate's index is the number of greater keys. It is O(n^2), but needs no
// synchronization.
extern "C" __global__ void sort_candidates(KernelParams params) {
  const ImageParams& image = params.images[blockIdx.y];
  const int count = get_candidate_count(params, image, blockIdx.x);
  const long long start = (long long)blockIdx.x * get_class_capacity(params, image);
  const SortKey* keys = image.candidates + start;
  for (int i = blockIdx.z * blockDim.x + threadIdx.x; i < count; i += gridDim.z * blockDim.x) {
    const SortKey key = keys[i];
    int rank = 0;
    for (int j = 0; j < count; ++j) rank += keys[j] > key;
    image.sorted_candidates[start + rank] = key;
  }
}

// One block per class processes the candidates tile by tile. All threads compare the tile with
// itself and with the boxes kept so far; then thread 0 selects the boxes to keep. The kept keys
// overwrite the start of `sorted_candidates`.
extern "C" __global__ void __launch_bounds__(1024) apply_nms(KernelParams params) {
  using namespace darknet::detail;
  ImageParams& image = params.images[blockIdx.y];
  const int class_id = blockIdx.x, count = get_candidate_count(params, image, class_id);
  if (count == 0) return;
  SortKey* keys = get_sorted_candidates(params, image, class_id);
  const long long first_row = (long long)blockIdx.y * params.box_count;
  const darknet::Span x = image.layout.x, y = image.layout.y;
  const darknet::Nms nms{image.nms_threshold, params.uses_beta != 0, params.beta};
  auto load_image_box = [&](SortKey key) {
    const Box box = params.boxes[first_row + get_row(key)];
    return to_image(box, x, y);
  };

  __shared__ Box tile[TILE_SIZE];
  __shared__ SortKey tile_keys[TILE_SIZE];
  __shared__ int kept_count;
  __shared__ unsigned long long overlap_masks[TILE_SIZE], suppressed_mask;
  const int tile_index = threadIdx.x % TILE_SIZE, group_index = threadIdx.x / TILE_SIZE;
  const int group_count = blockDim.x / TILE_SIZE;
  if (threadIdx.x == 0) kept_count = 0;

  for (int start = 0; start < count; start += TILE_SIZE) {
    const int tile_count = min(TILE_SIZE, count - start);
    if (group_index == 0 && tile_index < tile_count) {
      tile_keys[tile_index] = keys[start + tile_index];
      tile[tile_index] = load_image_box(tile_keys[tile_index]);
      overlap_masks[tile_index] = 0;
    }
    if (threadIdx.x == 0) suppressed_mask = 0;
    __syncthreads();

    if (tile_index < tile_count) {
      const Box box = tile[tile_index];
      for (int i = group_index; i < kept_count; i += group_count)
        if (overlaps(load_image_box(keys[i]), box, nms)) {
          atomicOr(&suppressed_mask, 1ull << tile_index);
          break;
        }
      for (int i = group_index; i < tile_index; i += group_count)
        if (overlaps(tile[i], box, nms)) atomicOr(&overlap_masks[i], 1ull << tile_index);
    }
    __syncthreads();

    if (threadIdx.x == 0) {
      unsigned long long removed_mask = suppressed_mask;
      int next_kept_index = kept_count;
      for (int i = 0; i < tile_count; ++i)
        if (!(removed_mask >> i & 1)) {
          keys[next_kept_index++] = tile_keys[i];
          removed_mask |= overlap_masks[i];
        }
      kept_count = next_kept_index;
    }
    __syncthreads();
  }

  if (threadIdx.x == 0) {
    params.candidate_counts[(long long)blockIdx.y * params.class_count + class_id] = kept_count;
    atomicAdd(&image.counts.detection_count, kept_count);
  }
}

// Returns how many of the `count` descending `keys` exceed `bound`.
__device__ inline int count_greater(const SortKey* keys, int count, SortKey bound) {
  int low = 0, high = count;
  while (low < high) {
    const int middle = (low + high) / 2;
    if (keys[middle] > bound)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

__device__ inline float scale_to_pixels(float coordinate, const darknet::Span& span) {
  return min(max(coordinate, 0.0f), 1.0f) * span.source;
}

// Merges the kept candidates of all classes by descending score, and writes them to the host. One
// block per class finds each candidate's index with a binary search in every class.
extern "C" __global__ void download_detections(KernelParams params) {
  const ImageParams& image = params.images[blockIdx.y];
  const int class_id = blockIdx.x, count = get_candidate_count(params, image, class_id);
  if (class_id == 0 && threadIdx.x == 0) params.host_images[blockIdx.y].counts = image.counts;
  if (image.counts.detection_count > image.capacity) return;
  const darknet::Span &x = image.layout.x, &y = image.layout.y;

  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const SortKey key = get_sorted_candidates(params, image, class_id)[i];
    int rank = 0;
    for (int other_class = 0; other_class < params.class_count; ++other_class)
      rank += count_greater(get_sorted_candidates(params, image, other_class),
                            get_candidate_count(params, image, other_class),
                            other_class < class_id ? key - 1 : key);  // a lower class wins a tie
    const int row = get_row(key);
    const int detected_class = image.is_agnostic ? find_best_class(params, row) : class_id;
    const Box input_box = params.boxes[(long long)blockIdx.y * params.box_count + row];
    const Box box = darknet::detail::to_image(input_box, x, y);
    image.detections[rank] = {{scale_to_pixels(box.left, x), scale_to_pixels(box.top, y),
                               scale_to_pixels(box.right, x), scale_to_pixels(box.bottom, y)},
                              detected_class, get_scores(params, row)[detected_class], 0};
  }
}
