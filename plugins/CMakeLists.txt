cmake_minimum_required(VERSION 3.22)

set(CMAKE_BUILD_TYPE Release CACHE STRING "")
# Compile for every GPU architecture unless the caller selects some. nvcc's list is used, because
# CMake's is outdated by each CUDA release.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES OFF)
    add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-arch=all;--threads=0>")
endif()
project(darknet_reorg LANGUAGES CXX CUDA)

set(TENSORRT_ROOT "$ENV{TENSORRT_ROOT}" CACHE PATH "The directory that contains TensorRT's include/")
if(TENSORRT_ROOT)
    set(search PATHS "${TENSORRT_ROOT}" NO_DEFAULT_PATH)
endif()
find_path(TENSORRT_INCLUDE_DIR NvInferRuntime.h ${search}
    PATH_SUFFIXES include include/${CMAKE_LIBRARY_ARCHITECTURE})
if(NOT TENSORRT_INCLUDE_DIR)
    message(FATAL_ERROR "NvInferRuntime.h was not found: set TENSORRT_ROOT to TensorRT's directory")
endif()

add_library(darknet_reorg SHARED launch.cu plugin.cpp registration.cpp)
set_target_properties(darknet_reorg PROPERTIES
    CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden
    CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY Static)
target_include_directories(darknet_reorg SYSTEM PRIVATE
    "${TENSORRT_INCLUDE_DIR}" ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(darknet_reorg PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wconversion;-Wno-deprecated-declarations>")
target_link_libraries(darknet_reorg PRIVATE ${CMAKE_DL_LIBS})
# TensorRT's registry keeps a pointer into the library, so it must never be unloaded.
target_link_options(darknet_reorg PRIVATE LINKER:-z,nodelete LINKER:--no-undefined)
