# The target `reference` has Doxygen write the API reference from the public headers, in reference/.

find_package(Doxygen QUIET)
if(DOXYGEN_FOUND)
  file(GLOB public_folders ${PROJECT_SOURCE_DIR}/*/include)
  set(DOXYGEN_HTML_OUTPUT reference)
  set(DOXYGEN_STRIP_FROM_PATH ${public_folders} ${PROJECT_BINARY_DIR})
  set(DOXYGEN_STRIP_FROM_INC_PATH ${public_folders})
  set(DOXYGEN_USE_MDFILE_AS_MAINPAGE docs/reference.md)
  set(DOXYGEN_EXCLUDE_SYMBOLS detail fmt)
  set(DOXYGEN_EXTRACT_ALL YES)
  # A comment in the headers speaks for the declarations that follow it, in their order.
  set(DOXYGEN_SORT_MEMBER_DOCS NO)
  set(DOXYGEN_HAVE_DOT NO)
  set(DOXYGEN_QUIET YES)
  set(DOXYGEN_WARN_AS_ERROR YES)
  # Doxygen does not read fmt, and must know the namespace that the headers specialise in.
  file(CONFIGURE OUTPUT fmt_namespace.h CONTENT "namespace fmt {}\n")
  # Nor does it follow an #include into a namespace, so it gets the rows' declarations in a header of their own.
  set(rows_file ${PROJECT_SOURCE_DIR}/ops/include/snug/pointwise_rows.inc)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${rows_file})
  file(READ ${rows_file} rows)
  file(CONFIGURE OUTPUT pointwise_rows.h CONTENT "namespace snug {\n@rows@}\n" @ONLY)
  set(DOXYGEN_INCLUDE_PATH ${public_folders})
  set(DOXYGEN_MACRO_EXPANSION YES)
  set(DOXYGEN_EXPAND_ONLY_PREDEF YES)
  set(DOXYGEN_PREDEFINED "SNUG_UNARY(name,...):=Tensor name(const Arg& x)\;"
                         "SNUG_BINARY(name,...):=Tensor name(const Operand& a, const Operand& b)\;")
  doxygen_add_docs(reference ${public_folders} docs/reference.md ${PROJECT_BINARY_DIR}/fmt_namespace.h
                   ${PROJECT_BINARY_DIR}/pointwise_rows.h)
endif()
