# Listeners over rdmacm, as a module that is loaded only if UCX_SOCKADDR_TLS_PRIORITY asks for it.

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/module.map)

add_library(weft_rdmacm MODULE events.c rdmacm.c tunnel.c)
target_include_directories(weft_rdmacm PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(weft_rdmacm PRIVATE ucp PkgConfig::Rdmacm)
target_link_options(weft_rdmacm PRIVATE LINKER:--version-script=${exports})
if(NOT WEFT_SANITIZE)
    target_link_options(weft_rdmacm PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(weft_rdmacm PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft
    INSTALL_RPATH "$ORIGIN/.."
    LINK_DEPENDS ${exports})

install(TARGETS weft_rdmacm LIBRARY DESTINATION lib/weft)
