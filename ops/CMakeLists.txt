snug_add_module(ops ABOVE tensor
                LIBRARIES Eigen3::Eigen nlohmann_json::nlohmann_json
                CUDA_LIBRARIES CUDA::nvrtc CUDA::cublasLt CUDA::cufft)
if(SNUG_WITH_CUDNN)
  target_include_directories(snug_ops SYSTEM PRIVATE ${SNUG_CUDNN_INCLUDE_DIR})
  target_link_libraries(snug_ops PRIVATE ${SNUG_CUDNN_LIBRARY})
endif()

# NVRTC compiles the kernel files when they are first used, so the library carries their text.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/src src/*.cu src/*.cuh)
snug_embed(snug_ops kernel_files.inc ${kernels})
