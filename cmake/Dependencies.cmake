# Finds what the library needs, and sets SNUG_WITH_CUDA and SNUG_WITH_CUDNN.

find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.10 REQUIRED)

set(SNUG_WITH_CUDA OFF)
set(SNUG_WITH_CUDNN OFF)
if(SNUG_CUDA)
  find_package(CUDAToolkit 12.5 QUIET)
  set(SNUG_WITH_CUDA ${CUDAToolkit_FOUND})
endif()

if(SNUG_WITH_CUDA AND SNUG_CUDNN)
  find_path(SNUG_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(SNUG_CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(SNUG_CUDNN_INCLUDE_DIR AND SNUG_CUDNN_LIBRARY)
    set(SNUG_WITH_CUDNN ON)
  endif()
endif()

if(SNUG_WITH_CUDA)
  message(STATUS "snug: CUDA ${CUDAToolkit_VERSION}, cuDNN ${SNUG_WITH_CUDNN}")
else()
  message(STATUS "snug: building without the CUDA Toolkit, so every op runs on the CPU reference")
endif()
