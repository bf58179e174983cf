# weft_run preloads this into every program. dlopen.c says why.

add_library(weft_dlopen MODULE alias.c dlopen.c library.c object.c)
# Whatever the type of build, dlopen() must end in a tail call.
target_compile_options(weft_dlopen PRIVATE -O2 -foptimize-sibling-calls -fno-sanitize=all)
target_link_options(weft_dlopen PRIVATE -fno-sanitize=all)
target_link_libraries(weft_dlopen PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(weft_dlopen PROPERTIES C_VISIBILITY_PRESET hidden)
install(TARGETS weft_dlopen LIBRARY DESTINATION lib)
