# Run as a script: writes OUTPUT, a list of {path, text} initialisers for the FILES under ROOT.
set(entries "")
foreach(path IN LISTS FILES)
  file(READ ${ROOT}/${path} text)
  string(REGEX REPLACE "^(engine|families)/" "" path ${path})  # As an #include names it.
  string(APPEND entries "{\"${path}\", R\"snug_kernel(${text})snug_kernel\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${entries}")
