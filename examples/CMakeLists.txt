# Each folder with a main.cpp is a program, built as examples/<folder>. They see the public API only.
find_package(CLI11 REQUIRED)

file(GLOB mains CONFIGURE_DEPENDS */main.cpp)
foreach(main IN LISTS mains)
  cmake_path(GET main PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${name} ${sources})
  snug_set_warnings(${name})
  target_link_libraries(${name} PRIVATE snug::snug CLI11::CLI11)
endforeach()
