# Each folder with `*_test.cpp` files is one GoogleTest program, built as tests/<folder>_test. Tests may include
# the modules' private headers. Sources under a `cuda/` or `cudnn/` folder need that dependency.

function(snug_test_sources result folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.cpp)
  if(NOT SNUG_WITH_CUDA)
    list(FILTER sources EXCLUDE REGEX "/cuda/")
  endif()
  if(NOT SNUG_WITH_CUDNN)
    list(FILTER sources EXCLUDE REGEX "/cudnn/")
  endif()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

snug_test_sources(sources support)
add_library(snug_test_support STATIC ${sources})
snug_set_warnings(snug_test_support)
target_include_directories(snug_test_support PUBLIC . $<TARGET_PROPERTY:snug_graph,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(snug_test_support PUBLIC $<TARGET_PROPERTY:snug_graph,INTERFACE_COMPILE_DEFINITIONS>)
target_link_libraries(snug_test_support PUBLIC snug::snug GTest::gtest Threads::Threads PRIVATE ${CMAKE_DL_LIBS})
if(SNUG_WITH_CUDA)
  target_link_libraries(snug_test_support PUBLIC CUDA::cudart)
endif()
set_source_files_properties(support/emulator/host_module.cpp PROPERTIES COMPILE_DEFINITIONS
  "SNUG_HOST_COMPILER=\"${CMAKE_CXX_COMPILER}\";SNUG_DEVICE_FILES=\"${CMAKE_CURRENT_SOURCE_DIR}/support/emulator/device\"")

# Compiling a test takes far longer than running its own code, and most of that goes to the same headers.
if(SNUG_QUICK_BUILD)
  file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
  add_library(snug_test_precompiled OBJECT ${CMAKE_CURRENT_BINARY_DIR}/precompiled.cpp)
  snug_set_warnings(snug_test_precompiled)
  target_compile_options(snug_test_precompiled PRIVATE -O0)
  target_link_libraries(snug_test_precompiled PRIVATE snug_test_support)
  target_precompile_headers(snug_test_precompiled PRIVATE <gtest/gtest.h> <snug/snug.h>)
endif()

add_custom_target(tests)
file(GLOB_RECURSE folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(TRANSFORM folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES folders)
if(NOT SNUG_BUILD_EXAMPLES)
  list(REMOVE_ITEM folders examples)
endif()
foreach(folder IN LISTS folders)
  snug_test_sources(sources ${folder})
  if(sources)
    add_executable(${folder}_test ${sources})
    snug_set_warnings(${folder}_test)
    target_link_libraries(${folder}_test PRIVATE snug_test_support)
    if(SNUG_QUICK_BUILD)
      target_compile_options(${folder}_test PRIVATE -O0)
      target_precompile_headers(${folder}_test REUSE_FROM snug_test_precompiled)
    endif()
    add_dependencies(tests ${folder}_test)
    add_test(NAME ${folder} COMMAND ${folder}_test --gtest_brief=1)
  endif()
endforeach()

add_test(NAME install
         COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/install
                 -DCOMPILER=${CMAKE_CXX_COMPILER} "-DPREFIXES=${CMAKE_PREFIX_PATH}"
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/install/check.cmake)
# Never built here: this lets clang-tidy and editors see the file.
add_library(snug_install_consumer OBJECT EXCLUDE_FROM_ALL install/consumer.cpp)
target_link_libraries(snug_install_consumer PRIVATE snug::snug)

# Scripts that compare snug with Python packages. One that lacks its packages exits with 77, and is skipped.
find_package(Python3 3.10 COMPONENTS Interpreter QUIET)
function(snug_add_script name)
  add_test(NAME ${name} COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/scripts/${name}.py ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 DISABLED $<NOT:$<BOOL:${Python3_FOUND}>>)
endfunction()

add_executable(convert scripts/convert.cpp)
snug_set_warnings(convert)
target_link_libraries(convert PRIVATE snug::snug)
snug_add_script(compare_files $<TARGET_FILE:convert>)

if(SNUG_BUILD_EXAMPLES)
  target_link_libraries(examples_test PRIVATE snug_example_common snug_example_models)
  add_test(NAME quickstart COMMAND quickstart)
  snug_add_script(compare_gpt2 $<TARGET_FILE:gpt2> --model tiny --verify)
  add_test(NAME train_mlp COMMAND train_mlp --steps 20)
  snug_add_script(compare_training $<TARGET_FILE:train_gpt2> --tiny)
  add_test(NAME long_conv COMMAND long_conv --batch 3)
  snug_add_script(compare_scipy $<TARGET_FILE:convolve>)
  snug_add_script(compare_fft_error $<TARGET_FILE:convolve>)
  snug_add_script(compare_hyena $<TARGET_FILE:hyena> --width 16 --length 32 --batch 2)
endif()
