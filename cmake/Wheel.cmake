# What differs when scikit-build-core makes the Python package, for pip or for conda.

# The CUDA module needs only cuda.h, which the build's environment has without the rest of a toolkit.
find_path(WEFT_CUDA_HEADERS cuda.h PATH_SUFFIXES nvidia/cu13/include)
if(WEFT_CUDA AND WEFT_CUDA_HEADERS)
    # An empty library with the driver's name leaves the module asking for the host's.
    set(folder ${PROJECT_BINARY_DIR}/driver)
    file(CONFIGURE OUTPUT ${folder}/empty.c CONTENT "")
    add_library(cuda SHARED ${folder}/empty.c)
    set_target_properties(cuda PROPERTIES SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${folder})
    target_include_directories(cuda SYSTEM INTERFACE ${WEFT_CUDA_HEADERS})
    target_link_options(cuda INTERFACE LINKER:--no-as-needed)
    add_library(CUDA::cuda_driver ALIAS cuda)
    set(CUDAToolkit_FOUND TRUE)
endif()

# tools/wheel.sh copies these libraries into the wheel, and their licences must go with them.
foreach(licence IN LISTS WEFT_BUNDLED_LICENCES)
    cmake_path(GET licence PARENT_PATH package)
    cmake_path(GET package FILENAME package)
    install(FILES ${licence} OPTIONAL DESTINATION share/doc/weft RENAME LICENSE.${package})
endforeach()
