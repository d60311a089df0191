# libsnug_mpi.so, the only file that links MPI. libsnug.so loads it from its own folder when mpirun has started
# the process, so every other program starts on a machine with no MPI.

if(SNUG_WITH_MPI)
  add_library(snug_mpi MODULE ops/src/families/comm/mpi/plugin.cpp)
  snug_set_warnings(snug_mpi)
  target_compile_features(snug_mpi PRIVATE cxx_std_20)
  target_include_directories(snug_mpi PRIVATE ops/src/families)
  target_link_libraries(snug_mpi PRIVATE MPI::MPI_CXX)
  set_target_properties(snug_mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(snug snug_mpi)
  install(TARGETS snug_mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
