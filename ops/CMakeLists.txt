snug_add_module(ops ABOVE tensor
                LIBRARIES Eigen3::Eigen nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS}
                CUDA_LIBRARIES CUDA::nvrtc CUDA::cublasLt CUDA::cufft)
if(SNUG_WITH_CUDNN)
  target_include_directories(snug_ops SYSTEM PRIVATE ${SNUG_CUDNN_INCLUDE_DIR})
  target_link_libraries(snug_ops PRIVATE ${SNUG_CUDNN_LIBRARY})
endif()
if(SNUG_WITH_NCCL)
  file(GLOB nccl_sources CONFIGURE_DEPENDS src/comm/nccl/*.cpp)
  set_source_files_properties(${nccl_sources} PROPERTIES COMPILE_OPTIONS "-isystem${SNUG_NCCL_INCLUDE_DIR}")
endif()

# NVRTC compiles the kernel files when they are first used, so the library carries their text.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/src src/*.cu src/*.cuh)
snug_embed(snug_ops kernel_files.inc ${kernels})
