// Copies between pinned host memory and the GPU. Unlike a CUDA graph's memcpy nodes, kernels can
// read their sizes from memory, so a new frame size needs no new graph.

// Copies each ImageParams to the GPU, and zeroes all counts.
extern "C" __global__ void init_params(KernelParams params) {
  const int image_index = blockIdx.y;
  const int word_count = sizeof(ImageParams) / sizeof(int);
  const int counts_offset = word_count - sizeof(DetectionCounts) / sizeof(int);
  for (int i = threadIdx.x; i < word_count; i += blockDim.x)
    ((int*)(params.images + image_index))[i] =
        i < counts_offset ? ((const int*)(params.host_images + image_index))[i] : 0;
  if (params.candidate_counts)
    for (int i = threadIdx.x; i < params.class_count; i += blockDim.x)
      params.candidate_counts[(long long)image_index * params.class_count + i] = 0;
}

// A few blocks copy the whole batch. The copy is bound by bus bandwidth, and more blocks would only
// take multiprocessors from the engines of other streams.
extern "C" __global__ void upload_images(KernelParams params) {
  for (int image_index = 0; image_index < params.batch_size; ++image_index) {
    const Word* source = params.images[image_index].upload_source;
    Word* destination = params.images[image_index].upload_destination;
    const long long word_count = params.images[image_index].upload_word_count;
    for (long long i = get_thread_index(); i < word_count; i += get_grid_stride())
      destination[i] = source[i];
  }
}

// Copies a classifier's output to the host.
extern "C" __global__ void download_outputs(KernelParams params) {
  if (!params.images[blockIdx.y].is_active) return;
  const long long start = (long long)blockIdx.y * params.class_count;
  for (long long i = get_thread_index(); i < params.class_count; i += get_grid_stride())
    params.host_output[start + i] = params.scores[start + i];
}
