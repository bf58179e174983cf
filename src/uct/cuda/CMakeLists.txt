# Both CUDA transports, as one module that is loaded when a CUDA context or buffer is first seen.

set(ipc ${CMAKE_CURRENT_SOURCE_DIR}/../cuda_ipc)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/module.map)

add_library(weft_cuda MODULE
    allocation.c batch.c context.c driver.c gate.c gpus.c iface.c markers.c memops.c pinned.c
    stream.c ../cuda_copy/buffers.c ../cuda_copy/cuda_copy.c ../cuda_copy/exposure.c
    ${ipc}/cuda_ipc.c ${ipc}/fd_client.c ${ipc}/fd_server.c ${ipc}/imports.c ${ipc}/key.c
    ${ipc}/mapping.c ${ipc}/span.c ${ipc}/staging_block.c ${ipc}/staging_pool.c
    ${ipc}/sweeper.c)
target_include_directories(weft_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(weft_cuda PRIVATE -fno-semantic-interposition)
target_link_libraries(weft_cuda PRIVATE ucp CUDA::cuda_driver Threads::Threads)
target_link_options(weft_cuda PRIVATE LINKER:--version-script=${exports})
set_target_properties(weft_cuda PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft
    INSTALL_RPATH "$ORIGIN/.."
    LINK_DEPENDS ${exports})
set_source_files_properties(context.c PROPERTIES
    COMPILE_DEFINITIONS KERNEL_PTX="${CMAKE_CURRENT_SOURCE_DIR}/kernel.ptx"
    OBJECT_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/kernel.ptx)

install(TARGETS weft_cuda LIBRARY DESTINATION lib/weft)
