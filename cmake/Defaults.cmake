# Compiler flags and output folders common to every target.

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
# A folder of our own, so that installing never shadows a system UCX.
if(CMAKE_INSTALL_PREFIX_INITIALIZED_TO_DEFAULT)
    set(CMAKE_INSTALL_PREFIX /opt/weft CACHE PATH "Install prefix" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE WEFT_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes
                    -Wno-unused-parameter)
# The fast paths join conditions with | to save branches.
if(CMAKE_C_COMPILER_ID MATCHES "Clang" AND CMAKE_C_COMPILER_VERSION VERSION_GREATER_EQUAL 14)
    add_compile_options(-Wno-bitwise-instead-of-logical)
endif()
if(WEFT_WERROR)
    add_compile_options(-Werror)
endif()
if(WEFT_SANITIZE)
    add_compile_options(-fsanitize=${WEFT_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${WEFT_SANITIZE})
    # Our fences order memory between processes, which ThreadSanitizer does not look at.
    add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
endif()
if(WEFT_SANITIZE OR CMAKE_BUILD_TYPE STREQUAL Debug)
    add_compile_definitions(WEFT_ASSERTIONS)
endif()
include_directories(${PROJECT_SOURCE_DIR}/include)

# The build tree has the installed tree's shape, and both can be moved. RUNPATH rather than RPATH
# lets LD_LIBRARY_PATH put another UCP library under our programs.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
add_link_options(LINKER:--enable-new-dtags)

find_package(Threads REQUIRED)
if(SKBUILD)
    include(${CMAKE_CURRENT_LIST_DIR}/Wheel.cmake)
elseif(WEFT_CUDA)
    find_package(CUDAToolkit QUIET)
endif()
