# Installs BUILD, moves the result, and builds and runs a user's project against it.

function(step)
  execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${SCRATCH})
step(${CMAKE_COMMAND} --install ${BUILD} --prefix ${SCRATCH}/installed)
file(RENAME ${SCRATCH}/installed ${SCRATCH}/moved)
set(ENV{CXX} ${COMPILER})
string(REPLACE ";" ":" others "${PREFIXES}")
set(ENV{CMAKE_PREFIX_PATH} "${SCRATCH}/moved:${others}:$ENV{CMAKE_PREFIX_PATH}")
step(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR} -B ${SCRATCH}/consumer)
step(${CMAKE_COMMAND} --build ${SCRATCH}/consumer)
step(${SCRATCH}/consumer/consumer)

# Nothing may lead back to the libraries that were fetched for the build.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${SCRATCH}/consumer/consumer RESOLVED_DEPENDENCIES_VAR libraries
     PRE_INCLUDE_REGEXES "snug" "fmt" PRE_EXCLUDE_REGEXES ".*")
if(libraries MATCHES "/\\.deps/")
  message(FATAL_ERROR "the installed package still needs the source tree: ${libraries}")
endif()
