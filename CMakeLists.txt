cmake_minimum_required(VERSION 3.25)
project(snug VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "A tensor library for NVIDIA GPUs with a graph-capturing executor")

option(SNUG_CUDA "Use the CUDA Toolkit if it is installed" ON)
option(SNUG_CUDNN "Use cuDNN if it is installed" ON)
option(SNUG_BUILD_EXAMPLES "Build the examples and the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(SNUG_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SNUG_WERROR "Treat warnings as errors" OFF)

include(cmake/Dependencies.cmake)
include(cmake/Modules.cmake)

add_subdirectory(alloc)
add_subdirectory(tensor)
add_subdirectory(ops)
add_subdirectory(graph)
snug_add_library(MODULES alloc tensor ops graph)

if(SNUG_BUILD_EXAMPLES)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(SNUG_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
