include(${CMAKE_CURRENT_LIST_DIR}/PlainLibrary.cmake)
snug_find_library(PCRE2 PCRE2::8BIT pcre2.h libpcre2-8.a pcre2-8)
