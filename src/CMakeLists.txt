# The three layers make one shared object, so that a send crosses no library boundary.

file(GLOB ucs_sources CONFIGURE_DEPENDS ucs/*.c ucs/*/*.c)
file(GLOB core_sources CONFIGURE_DEPENDS
     uct/*.c uct/wireup/*.c uct/self/*.c uct/sm/*.c uct/tcp/*.c ucp/*.c ucp/*/*.c)

include(CheckIPOSupported)
check_ipo_supported(RESULT has_lto)
if(has_lto AND NOT WEFT_SANITIZE AND NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
    set(lto ON)
endif()

add_library(ucs_objects OBJECT ${ucs_sources})
add_library(core_objects OBJECT ${core_sources})
add_library(ucp SHARED $<TARGET_OBJECTS:ucs_objects> $<TARGET_OBJECTS:core_objects>
            compat/ucp_device.c)
foreach(target ucs_objects core_objects ucp)
    target_include_directories(${target} PRIVATE .)
    target_compile_options(${target} PRIVATE -fno-semantic-interposition -fno-plt)
    # Pointers that are stored in pairs as vectors are slower to load back.
    target_compile_options(${target} PRIVATE -fno-tree-slp-vectorize -falign-functions=64)
    if(lto AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
        # Fat objects also serve the static libraries below, whose users link without LTO.
        target_compile_options(${target} PRIVATE -flto -ffat-lto-objects)
    endif()
endforeach()
if(lto AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
    target_link_options(ucp PRIVATE -flto=auto)
    if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
        # `rep stos` takes several times as long as libc to clear a few lines.
        target_link_options(ucp PRIVATE -mmemset-strategy=libcall:-1:noalign)
    endif()
endif()

# The same code for the sibling libraries and the unit tests.
add_library(weft_ucs STATIC $<TARGET_OBJECTS:ucs_objects>)
add_library(weft_core STATIC $<TARGET_OBJECTS:core_objects>)
target_include_directories(weft_ucs PUBLIC .)
target_link_libraries(weft_ucs PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(weft_ucs INTERFACE -fno-lto)
target_link_libraries(weft_core PUBLIC weft_ucs)

add_subdirectory(compat)

# Clients open libucp alone, and expect it to bring its siblings. It is never unloaded, as its
# thread and fork handlers may outlive the handle.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/libucp.map)
target_link_options(ucp PRIVATE LINKER:--version-script=${exports} LINKER:--no-as-needed
                    LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
target_link_libraries(ucp PRIVATE ucs uct ucm Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(ucp PROPERTIES SOVERSION 0 INSTALL_RPATH "$ORIGIN" LINK_DEPENDS ${exports})
install(TARGETS ucp LIBRARY DESTINATION lib)

if(CUDAToolkit_FOUND)
    add_subdirectory(uct/cuda)
elseif(WEFT_CUDA)
    message(STATUS "Left out: cuda_copy and cuda_ipc, as no CUDA toolkit was found")
else()
    message(STATUS "Left out: cuda_copy and cuda_ipc, as WEFT_CUDA is off")
endif()

find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
    pkg_check_modules(Rdma QUIET IMPORTED_TARGET libibverbs>=1.13 hwloc>=2.1 numa)
    pkg_check_modules(Rdmacm QUIET IMPORTED_TARGET librdmacm libibverbs)
endif()
if(NOT WEFT_VERBS)
    message(STATUS "Left out: rc_verbs, as WEFT_VERBS is off")
elseif(Rdma_FOUND)
    add_subdirectory(uct/ib)
else()
    message(STATUS "Left out: rc_verbs, as libibverbs, hwloc or libnuma was not found")
endif()
if(WEFT_VERBS AND Rdmacm_FOUND)
    add_subdirectory(uct/rdmacm)
elseif(WEFT_VERBS)
    message(STATUS "Left out: listeners over rdmacm, as librdmacm was not found")
endif()
