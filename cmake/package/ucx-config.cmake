# find_package(ucx) gives what UCX's package does: the targets ucx::ucp, ucx::uct and ucx::ucs, and
# two variables that name folders.

get_filename_component(_weft_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." REALPATH)
set(UCX_INCLUDE_DIRS "${_weft_prefix}/include")
set(UCX_LIBRARIES "${_weft_prefix}/lib")
unset(_weft_prefix)

foreach(_weft_library ucp uct ucs)
    if(NOT TARGET ucx::${_weft_library})
        add_library(ucx::${_weft_library} SHARED IMPORTED)
        set_target_properties(ucx::${_weft_library} PROPERTIES
            IMPORTED_LOCATION "${UCX_LIBRARIES}/lib${_weft_library}.so.0"
            IMPORTED_SONAME lib${_weft_library}.so.0
            INTERFACE_INCLUDE_DIRECTORIES "${UCX_INCLUDE_DIRS}")
    endif()
endforeach()
