include(${CMAKE_CURRENT_LIST_DIR}/PlainLibrary.cmake)
snug_find_library(TurboJPEG TurboJPEG::TurboJPEG turbojpeg.h libturbojpeg.a turbojpeg)
