# Run as a script: writes OUTPUT, a list of {path, text} initialisers for the FILES under ROOT.
set(entries "")
foreach(path IN LISTS FILES)
  file(READ ${ROOT}/${path} text)
  string(APPEND entries "{\"${path}\", R\"snug_kernel(${text})snug_kernel\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${entries}")
