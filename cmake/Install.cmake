# What is installed beside the libraries and tools. No file names its prefix, so the tree can move.

include(CMakePackageConfigHelpers)

# If `sudo cmake --install` made this file, the builder could neither install nor pack afterwards.
if(NOT EXISTS ${PROJECT_BINARY_DIR}/install_manifest.txt)
    file(TOUCH ${PROJECT_BINARY_DIR}/install_manifest.txt)
endif()

install(DIRECTORY include/ DESTINATION include)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION share/doc/weft)
install(DIRECTORY docs examples DESTINATION share/doc/weft)

# For scripts that call UCX's tool.
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(CREATE_LINK weft_info ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/ucx_info SYMBOLIC)
install(FILES ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/ucx_info DESTINATION bin)

# Under UCX's names, the version is that of the API.
file(STRINGS include/ucp/api/ucp_version.h ucp_version REGEX "^#define UCP_API_M(AJ|IN)OR ")
string(REGEX REPLACE "[^0-9]+([0-9]+)" "\\1." ucp_version "${ucp_version}")
string(APPEND ucp_version 0)

set(templates ${CMAKE_CURRENT_LIST_DIR}/package)
set(made ${PROJECT_BINARY_DIR}/package)

function(weft_install_pkg_config name version libs)
    configure_file(${templates}/library.pc.in ${made}/${name}.pc @ONLY)
    install(FILES ${made}/${name}.pc DESTINATION lib/pkgconfig)
endfunction()

# Whoever asks for Weft by name must not get a system UCX at run time, hence the search path.
weft_install_pkg_config(weft ${PROJECT_VERSION} "-Wl,-rpath,\${libdir} -lucp -lucs")
weft_install_pkg_config(ucx ${ucp_version} "-lucp -luct -lucs -lucm")
weft_install_pkg_config(ucx-uct ${ucp_version} "-luct -lucs -lucm")
weft_install_pkg_config(ucx-ucs ${ucp_version} "-lucs -lucm")

function(weft_install_cmake_package name version compatibility)
    write_basic_package_version_file(${made}/${name}-config-version.cmake
                                     VERSION ${version} COMPATIBILITY ${compatibility})
    install(FILES ${templates}/${name}-config.cmake ${made}/${name}-config-version.cmake
            DESTINATION lib/cmake/${name})
endfunction()

weft_install_cmake_package(weft ${PROJECT_VERSION} SameMinorVersion)
weft_install_cmake_package(ucx ${ucp_version} SameMajorVersion)
