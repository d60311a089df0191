# The rules that make each folder a module, and the modules one library.

function(snug_set_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers
                                           $<$<BOOL:${SNUG_WERROR}>:-Werror>)
endfunction()

# The .cpp files under a folder. Those in a `cuda/`, `cudnn/` or `nccl/` folder need that dependency.
function(snug_find_sources result folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.cpp)
  if(NOT SNUG_WITH_CUDA)
    list(FILTER sources EXCLUDE REGEX "/cuda/")
  endif()
  if(NOT SNUG_WITH_CUDNN)
    list(FILTER sources EXCLUDE REGEX "/cudnn/")
  endif()
  list(FILTER sources EXCLUDE REGEX "/mpi/")  # See MpiPlugin.cmake.
  if(SNUG_WITH_NCCL)
    list(FILTER sources EXCLUDE REGEX "/no_nccl\\.cpp")
  else()
    list(FILTER sources EXCLUDE REGEX "/nccl/")
  endif()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# Builds the current folder as snug_<name>. Its include path holds only itself and the modules in ABOVE, so
# reaching the other way does not compile.
function(snug_add_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "ABOVE;LIBRARIES;CUDA_LIBRARIES")
  snug_find_sources(sources src)
  set(target snug_${name})
  add_library(${target} OBJECT ${sources})
  snug_set_warnings(${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_EXTENSIONS OFF
                                             VISIBILITY_INLINES_HIDDEN ON)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC include src)
  target_compile_definitions(${target} PUBLIC SNUG_WITH_CUDA=$<BOOL:${SNUG_WITH_CUDA}>
                                              SNUG_WITH_CUDNN=$<BOOL:${SNUG_WITH_CUDNN}>)
  # The mark in our own file names is how SourceLine tells the user's calls from the library's.
  target_compile_options(${target} PRIVATE "-fmacro-prefix-map=${PROJECT_SOURCE_DIR}=@snug"
                                           -fno-semantic-interposition)
  if(SNUG_QUICK_BUILD)
    # Most files are short, so reading these would be most of the work of compiling one.
    target_precompile_headers(${target} PRIVATE <algorithm> <complex> <fmt/format.h> <functional> <map> <memory>
                              <mutex> <optional> <span> <unordered_map> "$<$<BOOL:${arg_ABOVE}>:<snug/op.h$<ANGLE-R>>")
  endif()
  list(TRANSFORM arg_ABOVE PREPEND snug_)
  target_link_libraries(${target} PUBLIC ${arg_ABOVE} fmt::fmt PRIVATE ${arg_LIBRARIES})
  if(SNUG_WITH_CUDA)
    target_link_libraries(${target} PRIVATE CUDA::cudart ${arg_CUDA_LIBRARIES})
  endif()
endfunction()

# Lets a module's sources include OUTPUT: a {path, text} initialiser for each of the files, which are under src/.
function(snug_embed target output)
  set(root ${CMAKE_CURRENT_SOURCE_DIR}/src)
  set(script ${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake)
  list(TRANSFORM ARGN PREPEND ${root}/ OUTPUT_VARIABLE paths)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DROOT=${root} "-DFILES=${ARGN}" -DOUTPUT=${output} -P ${script}
    DEPENDS ${paths} ${script}
    VERBATIM)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${output})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# Links the modules into snug::snug, which shows users the public headers and nothing else.
function(snug_add_library)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" "MODULES")
  add_library(snug SHARED)
  add_library(snug::snug ALIAS snug)
  target_compile_features(snug PUBLIC cxx_std_20)
  target_link_libraries(snug PUBLIC fmt::fmt)
  # CMake links the driver along with NVRTC. It is not used, and programs must start where there is none.
  target_link_options(snug PRIVATE LINKER:--as-needed)
  foreach(module IN LISTS arg_MODULES)
    target_link_libraries(snug PRIVATE $<BUILD_INTERFACE:snug_${module}>)
    target_include_directories(snug PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/${module}/include>)
  endforeach()
endfunction()
