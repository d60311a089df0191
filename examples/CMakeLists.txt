# Each folder with a main.cpp is a program, built as examples/<folder>. They see the public API only, and share
# common/ (the command line), models/ and text/ (the tokenizer).

function(snug_add_example_library folder)  # The other arguments are its private dependencies.
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  set(target snug_example_${folder})
  add_library(${target} STATIC ${sources})
  snug_set_warnings(${target})
  target_include_directories(${target} PUBLIC .)
  target_link_libraries(${target} PUBLIC snug::snug PRIVATE ${ARGN})
endfunction()

snug_add_example_library(common CLI11::CLI11)
snug_add_example_library(models nlohmann_json::nlohmann_json)

file(GLOB mains CONFIGURE_DEPENDS */main.cpp)
if(TARGET PCRE2::8BIT)
  snug_add_example_library(text nlohmann_json::nlohmann_json PCRE2::8BIT)
else()
  list(FILTER mains EXCLUDE REGEX "/generate/main.cpp$")
endif()

foreach(main IN LISTS mains)
  cmake_path(GET main PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${name} ${sources})
  snug_set_warnings(${name})
  target_link_libraries(${name} PRIVATE snug_example_common snug_example_models nlohmann_json::nlohmann_json)
  set_property(GLOBAL APPEND PROPERTY SNUG_PROGRAMS $<TARGET_FILE:${name}>)
endforeach()

if(TARGET generate)
  target_link_libraries(generate PRIVATE snug_example_text)
endif()
