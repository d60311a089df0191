# snug_require(<package> <version> [OPTIONAL] APT <name> [GIT <url> <commit> [<cmake option>...]]) is find_package.
# With SNUG_FETCH_DEPENDENCIES, a package that is missing or too old is first put in SNUG_DEPENDENCY_DIR: the
# distribution's build if there is one, else the pinned source. A Find<package>.cmake in this folder stands in for
# the package's own CMake files.

set(SNUG_DEPENDENCY_DIR ${PROJECT_SOURCE_DIR}/.deps CACHE PATH "Where fetched libraries go")

function(snug_require package version)
  cmake_parse_arguments(PARSE_ARGV 2 arg "OPTIONAL" "APT" "GIT")
  set(folder ${SNUG_DEPENDENCY_DIR}/${package})
  list(APPEND CMAKE_PREFIX_PATH ${folder}/usr)
  set(CMAKE_FIND_PACKAGE_TARGETS_GLOBAL ON)
  set(mode CONFIG)
  if(EXISTS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/Find${package}.cmake)
    set(mode MODULE)
    set(CMAKE_MODULE_PATH ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  endif()
  find_package(${package} ${version} ${mode} QUIET)

  set(log "")
  foreach(method IN ITEMS APT GIT)
    if(${package}_FOUND OR NOT SNUG_FETCH_DEPENDENCIES OR NOT arg_${method})
      break()
    endif()
    string(TOLOWER ${method} tool)
    message(STATUS "snug: fetching ${package} with ${tool} into ${folder}")
    execute_process(
      COMMAND ${CMAKE_COMMAND} -E env CMAKE_COMMAND=${CMAKE_COMMAND} CXX=${CMAKE_CXX_COMPILER}
              bash ${PROJECT_SOURCE_DIR}/cmake/fetch-dependency.sh ${folder} ${tool} ${arg_${method}}
      OUTPUT_QUIET ERROR_VARIABLE errors)
    string(APPEND log "${errors}")
    find_package(${package} ${version} ${mode} QUIET)
  endforeach()

  if(NOT ${package}_FOUND AND NOT arg_OPTIONAL)
    message(FATAL_ERROR "snug needs ${package} ${version}. Install it (${arg_APT} on Debian and Ubuntu), or "
                        "configure with -DSNUG_FETCH_DEPENDENCIES=ON and a network.\n${log}")
  endif()
  set(${package}_VERSION ${${package}_VERSION} PARENT_SCOPE)
endfunction()
