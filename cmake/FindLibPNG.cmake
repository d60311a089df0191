include(${CMAKE_CURRENT_LIST_DIR}/PlainLibrary.cmake)
# The shared one, which brings its own zlib. FindPNG would want the headers of that too.
snug_find_library(LibPNG LibPNG::LibPNG png.h png16)
