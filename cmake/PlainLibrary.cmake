# For the Find<package>.cmake of a C library that distributions ship without a CMake package.

include(FindPackageHandleStandardArgs)

# Defines `target` from a header and the first library that is found. Name a static one first: a fetched one then
# needs no search path, and the program runs on other machines.
macro(snug_find_library package target header)
  find_path(${package}_INCLUDE_DIR ${header})
  find_library(${package}_LIBRARY NAMES ${ARGN})
  find_package_handle_standard_args(${package} REQUIRED_VARS ${package}_LIBRARY ${package}_INCLUDE_DIR)
  if(${package}_FOUND AND NOT TARGET ${target})
    add_library(${target} UNKNOWN IMPORTED)
    set_target_properties(${target} PROPERTIES IMPORTED_LOCATION ${${package}_LIBRARY}
                                               INTERFACE_INCLUDE_DIRECTORIES ${${package}_INCLUDE_DIR})
  endif()
endmacro()
