# libFuzzer targets. They are linked only in the clang build that run.sh makes. Any other build has
# the test that runs that script, and lists the sources for the linter.

file(GLOB harness CONFIGURE_DEPENDS harness/*.c)
set(targets address frames greeting records ring rkey settings)
set(in_netns IN_NETNS="${PROJECT_SOURCE_DIR}/test/support/in_netns.sh")

if(NOT WEFT_SANITIZE MATCHES fuzzer)
    list(TRANSFORM targets APPEND .c)
    add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${harness} ${targets})
    target_link_libraries(fuzz_sources PRIVATE weft_core)
    target_compile_definitions(fuzz_sources PRIVATE ${in_netns})
    if(CUDAToolkit_FOUND)
        target_sources(fuzz_sources PRIVATE cuda_key.c)
        target_include_directories(fuzz_sources SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
    endif()
    add_test(NAME fuzz COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${PROJECT_BINARY_DIR}/fuzz)
    set_tests_properties(fuzz PROPERTIES LABELS fuzz PROCESSORS 2 SKIP_RETURN_CODE 77 TIMEOUT 900)
    return()
endif()

# What harness/sandbox.c and harness/pump.c take over.
set(renamed clock_gettime=sandbox_clock_gettime usleep=sandbox_usleep)
set(wrapped connect process_vm_readv process_vm_writev ucs_shmem_attach
            ucs_random ucs_host_id ucs_network_id ucs_process_id)
set(pumped ucs_service_watch ucs_service_unwatch ucs_service_schedule ucs_service_cancel)
foreach(library ucs_objects core_objects)
    target_compile_definitions(${library} PRIVATE ${renamed})
    target_include_directories(${library} BEFORE PRIVATE shadow)
endforeach()

add_library(fuzz_harness OBJECT ${harness})
target_link_libraries(fuzz_harness PUBLIC weft_core)
target_compile_definitions(fuzz_harness PRIVATE ${in_netns})
# Only the library's branches should steer the fuzzer.
target_compile_options(fuzz_harness PRIVATE -fno-sanitize=fuzzer-no-link)
add_custom_target(fuzzers)

# add_fuzzer(NAME WRAPPED_SYMBOL...)
function(add_fuzzer name)
    list(TRANSFORM ARGN PREPEND LINKER:--wrap=)
    add_executable(fuzz_${name} ${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE fuzz_harness)
    # Seeds hold the addresses of static regions, so the program must not move.
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer -no-pie ${ARGN})
    add_dependencies(fuzzers fuzz_${name})
endfunction()

foreach(name ${targets})
    add_fuzzer(${name} ${wrapped} ${pumped})
endforeach()

if(TARGET weft_cuda)
    # The descriptor server answers on the real service thread.
    add_fuzzer(cuda_key ${wrapped} cuIpcOpenMemHandle_v2 cuIpcCloseMemHandle)
    get_target_property(module_sources weft_cuda SOURCES)
    get_target_property(module_folder weft_cuda SOURCE_DIR)
    list(FILTER module_sources EXCLUDE REGEX cuda_copy/)
    list(TRANSFORM module_sources PREPEND ${module_folder}/ REGEX ^[^/])
    target_sources(fuzz_cuda_key PRIVATE ${module_sources})
    target_compile_definitions(fuzz_cuda_key PRIVATE
                               KERNEL_PTX="${PROJECT_SOURCE_DIR}/src/uct/cuda/kernel.ptx")
    target_include_directories(fuzz_cuda_key SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
    target_link_libraries(fuzz_cuda_key PRIVATE cuda_stand_in)
    target_compile_options(cuda_stand_in PRIVATE -fno-sanitize=all)
    # Unlike RUNPATH, this goes before LD_LIBRARY_PATH, so no real driver gets garbled keys.
    target_link_options(fuzz_cuda_key PRIVATE LINKER:--disable-new-dtags)
    set_target_properties(fuzz_cuda_key PROPERTIES INSTALL_RPATH $ORIGIN/../lib/stand-in)
endif()
