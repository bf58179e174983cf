# Tests of the verbs module's parts that need no RDMA device.

pkg_check_modules(Locality QUIET IMPORTED_TARGET hwloc>=2.1 numa)
if(NOT Locality_FOUND)
    message(STATUS "Left out: the verbs module's unit tests, as hwloc or libnuma was not found")
    return()
endif()

set(ib ${PROJECT_SOURCE_DIR}/src/uct/ib)
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(weft_ib_unit_tests ${sources}
               ${ib}/mappings.c ${ib}/monitor.c ${ib}/rcache.c ${ib}/topology.c)
target_link_libraries(weft_ib_unit_tests PRIVATE weft_ucs PkgConfig::Criterion PkgConfig::Locality)

# Criterion gives the reason for a skip only when verbose.
add_test(NAME ib_units COMMAND weft_ib_unit_tests --verbose)
set_tests_properties(ib_units PROPERTIES LABELS sanitize TIMEOUT 300)
