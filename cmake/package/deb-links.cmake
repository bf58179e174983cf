# Links the .deb's commands and manual into /usr. Nothing that has one of UCX's names goes there.

if(NOT CPACK_GENERATOR STREQUAL "DEB")
    return()
endif()

set(root ${CPACK_TEMPORARY_DIRECTORY})
set(prefix ${root}${CPACK_PACKAGING_INSTALL_PREFIX})

function(link_into_usr file name)
    cmake_path(GET name PARENT_PATH folder)
    # Unlike file(MAKE_DIRECTORY), this does not depend on the packer's umask.
    execute_process(COMMAND install -d ${root}/usr/${folder} COMMAND_ERROR_IS_FATAL ANY)
    file(RELATIVE_PATH target ${root}/usr/${folder} ${prefix}/${file})
    file(CREATE_LINK ${target} ${root}/usr/${name} SYMBOLIC)
endfunction()

file(GLOB files RELATIVE ${prefix} ${prefix}/bin/weft* ${prefix}/share/man/*/weft*)
foreach(file ${files})
    link_into_usr(${file} ${file})
endforeach()
link_into_usr(share/doc/weft/LICENSE share/doc/weft/copyright)
