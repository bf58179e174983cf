# The .deb's prefix and dependencies. CPack's own scan would require all that the modules link, but
# Weft runs without verbs and without a CUDA driver, which often comes from no package at all.

if(NOT CPACK_GENERATOR STREQUAL "DEB")
    return()
endif()
set(CPACK_PACKAGING_INSTALL_PREFIX /opt/weft)

# Sets `result` to the packages whose libraries the other arguments link.
function(find_needed_packages result)
    set(scratch ${CPACK_WEFT_BUILD}/package/shlibdeps)
    file(WRITE ${scratch}/debian/control "")
    # Our own libraries need no package, least of all UCX's, which has the same names.
    file(WRITE ${scratch}/debian/shlibs.local "libucp 0\nlibuct 0\nlibucs 0\nlibucm 0\n")
    execute_process(COMMAND dpkg-shlibdeps -O -l${CPACK_WEFT_BUILD}/lib ${ARGN}
                    WORKING_DIRECTORY ${scratch} RESULT_VARIABLE failed ERROR_VARIABLE complaints
                    OUTPUT_VARIABLE packages OUTPUT_STRIP_TRAILING_WHITESPACE)
    if(failed)
        message(FATAL_ERROR "The .deb's dependencies cannot be found (${failed}):\n${complaints}")
    endif()
    string(REPLACE "shlibs:Depends=" "" packages "${packages}")
    set(${result} "${packages}" PARENT_SCOPE)
endfunction()

set(lib ${CPACK_WEFT_BUILD}/lib)
find_needed_packages(CPACK_DEBIAN_PACKAGE_DEPENDS ${lib}/libucp.so.0 ${lib}/libucs.so.0
                     ${CPACK_WEFT_BUILD}/bin/weft_info ${CPACK_WEFT_BUILD}/bin/weft_perf)

file(GLOB verbs_modules ${lib}/weft/libweft_ib.so ${lib}/weft/libweft_rdmacm.so)
if(verbs_modules)
    find_needed_packages(for_verbs -xlibc6 ${verbs_modules})
    set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "${for_verbs}, ibverbs-providers")
endif()
