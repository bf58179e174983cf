set(built_in "self, sm, tcp")
set(left_out "ib (Weft has no verbs transport yet)")
if(CUDAToolkit_FOUND)
    string(APPEND built_in ", cuda_copy, cuda_ipc")
elseif(WEFT_CUDA)
    string(PREPEND left_out "cuda_copy and cuda_ipc (no CUDA toolkit was found), ")
else()
    string(PREPEND left_out "cuda_copy and cuda_ipc (WEFT_CUDA is off), ")
endif()

set(build "$<CONFIG>, ${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}, ${CMAKE_SYSTEM_PROCESSOR}")
if(WEFT_SANITIZE)
    string(APPEND build ", -fsanitize=${WEFT_SANITIZE}")
endif()

add_executable(weft_info main.c reports.c settings_page.c)
target_compile_definitions(weft_info PRIVATE
    "WEFT_BUILD=\"${build}\"" "WEFT_BUILT_IN=\"${built_in}\"" "WEFT_LEFT_OUT=\"${left_out}\"")
target_include_directories(weft_info PRIVATE ${PROJECT_SOURCE_DIR}/src)
# The archive supplies the settings table, which libucp keeps to itself.
target_link_libraries(weft_info PRIVATE ucp weft_ucs ${CMAKE_DL_LIBS})
install(TARGETS weft_info RUNTIME DESTINATION bin)
