include(${CMAKE_CURRENT_LIST_DIR}/PlainLibrary.cmake)
snug_find_library(LibExif LibExif::LibExif libexif/exif-data.h libexif.a exif)
