snug_add_module(ops ABOVE tensor
                LIBRARIES Eigen3::Eigen nlohmann_json::nlohmann_json
                CUDA_LIBRARIES CUDA::nvrtc CUDA::cublasLt CUDA::cufft)
if(SNUG_WITH_CUDNN)
  target_include_directories(snug_ops SYSTEM PRIVATE ${SNUG_CUDNN_INCLUDE_DIR})
  target_link_libraries(snug_ops PRIVATE ${SNUG_CUDNN_LIBRARY})
endif()

# NVRTC compiles the kernel files when they are first used, so the library carries their text.
set(root ${CMAKE_CURRENT_SOURCE_DIR}/src)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/kernel_files.inc)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS RELATIVE ${root} src/*.cu src/*.cuh)
list(TRANSFORM kernels PREPEND ${root}/ OUTPUT_VARIABLE kernel_paths)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${root} "-DFILES=${kernels}" -DOUTPUT=${embedded}
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedKernels.cmake
  DEPENDS ${kernel_paths} ${PROJECT_SOURCE_DIR}/cmake/EmbedKernels.cmake
  VERBATIM)
target_sources(snug_ops PRIVATE ${embedded})
target_include_directories(snug_ops PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
