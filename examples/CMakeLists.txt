# Each folder with a main.cpp is a program, built as examples/<folder>. They see the public API only, and share
# common/ (the command line) and models/.

file(GLOB sources CONFIGURE_DEPENDS common/*.cpp)
add_library(snug_example_common STATIC ${sources})
snug_set_warnings(snug_example_common)
target_include_directories(snug_example_common PUBLIC .)
target_link_libraries(snug_example_common PUBLIC snug::snug PRIVATE CLI11::CLI11)

file(GLOB sources CONFIGURE_DEPENDS models/*.cpp)
add_library(snug_example_models STATIC ${sources})
snug_set_warnings(snug_example_models)
target_include_directories(snug_example_models PUBLIC .)
target_link_libraries(snug_example_models PUBLIC snug::snug PRIVATE nlohmann_json::nlohmann_json)

file(GLOB mains CONFIGURE_DEPENDS */main.cpp)

# The tokenizer, and the program that needs it.
if(TARGET PCRE2::8BIT)
  file(GLOB sources CONFIGURE_DEPENDS text/*.cpp)
  add_library(snug_example_text STATIC ${sources})
  snug_set_warnings(snug_example_text)
  target_include_directories(snug_example_text PUBLIC .)
  target_link_libraries(snug_example_text PUBLIC snug::snug PRIVATE nlohmann_json::nlohmann_json PCRE2::8BIT)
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
endforeach()

if(TARGET generate)
  target_link_libraries(generate PRIVATE snug_example_text)
endif()
