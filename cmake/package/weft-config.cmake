# find_package(weft) gives the target weft::weft.

if(NOT TARGET weft::weft)
    get_filename_component(_weft_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." REALPATH)
    add_library(weft::weft SHARED IMPORTED)
    set_target_properties(weft::weft PROPERTIES
        IMPORTED_LOCATION "${_weft_prefix}/lib/libucp.so.0"
        IMPORTED_SONAME libucp.so.0
        INTERFACE_INCLUDE_DIRECTORIES "${_weft_prefix}/include"
        INTERFACE_LINK_LIBRARIES "${_weft_prefix}/lib/libucs.so.0")
    unset(_weft_prefix)
endif()
