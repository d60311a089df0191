# Defines PCRE2::8BIT. Distributions ship PCRE2 without a CMake package.

find_path(PCRE2_INCLUDE_DIR pcre2.h)
# The static library first: a fetched one then needs no search path, and the program runs on other machines.
find_library(PCRE2_LIBRARY NAMES libpcre2-8.a pcre2-8)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(PCRE2 REQUIRED_VARS PCRE2_LIBRARY PCRE2_INCLUDE_DIR)
if(PCRE2_FOUND AND NOT TARGET PCRE2::8BIT)
  add_library(PCRE2::8BIT UNKNOWN IMPORTED)
  set_target_properties(PCRE2::8BIT PROPERTIES IMPORTED_LOCATION ${PCRE2_LIBRARY}
                                               INTERFACE_INCLUDE_DIRECTORIES ${PCRE2_INCLUDE_DIR})
endif()
