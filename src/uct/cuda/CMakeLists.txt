# Both CUDA transports, as one module that is loaded when the first GPU buffer is seen.

set(ipc ${CMAKE_CURRENT_SOURCE_DIR}/../cuda_ipc)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/module.map)

add_library(weft_cuda MODULE
    alarm.c allocation.c driver.c gpus.c iface.c lane.c pinned.c sweeper.c
    ../cuda_copy/buffers.c ../cuda_copy/cuda_copy.c ../cuda_copy/exposure.c
    ../cuda_copy/markers.c
    ${ipc}/batch.c ${ipc}/cuda_ipc.c ${ipc}/depot.c ${ipc}/desk.c ${ipc}/imports.c
    ${ipc}/kernel.c ${ipc}/key.c ${ipc}/span.c)
target_include_directories(weft_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(weft_cuda PRIVATE -fno-semantic-interposition)
target_link_libraries(weft_cuda PRIVATE ucp CUDA::cuda_driver Threads::Threads)
target_link_options(weft_cuda PRIVATE LINKER:--version-script=${exports})
set_target_properties(weft_cuda PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft
    INSTALL_RPATH "$ORIGIN/.."
    LINK_DEPENDS ${exports})
set_source_files_properties(${ipc}/kernel.c PROPERTIES
    COMPILE_DEFINITIONS KERNEL_PTX="${ipc}/kernel.ptx"
    OBJECT_DEPENDS ${ipc}/kernel.ptx)

install(TARGETS weft_cuda LIBRARY DESTINATION lib/weft)
