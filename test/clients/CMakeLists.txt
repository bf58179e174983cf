# Real clients on Weft. check.py names the checks, and compiles each program with each MPI's wrapper.

find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
    message(STATUS "Leaving out the client tests: they need Python 3.10")
    return()
endif()
if(WEFT_SANITIZE)
    message(STATUS "Leaving out the client tests: a sanitized library cannot be preloaded")
    return()
endif()

set(check ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/check.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS check.py)
execute_process(COMMAND ${check} --list OUTPUT_VARIABLE names COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]+" names "${names}")
foreach(name ${names})
    # Every job in a check has a time limit of its own.
    add_test(NAME clients.${name} COMMAND ${check} --build ${PROJECT_BINARY_DIR} ${name})
    set_tests_properties(clients.${name} PROPERTIES LABELS clients PROCESSORS 2 SKIP_RETURN_CODE 77
                                                    TIMEOUT 7200)
endforeach()

# The programs are compiled here too, to hold them to our warnings and show them to clang-tidy.
add_library(client_programs OBJECT weft_run/environment.c mpi/check.c wheel/bundled_ucx.c
                                   wheel/client.c wheel/fork.c wheel/load.c)
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
    pkg_check_modules(OpenMPI QUIET IMPORTED_TARGET ompi-c)
endif()
if(OpenMPI_FOUND)
    target_link_libraries(client_programs PRIVATE PkgConfig::OpenMPI)
    target_sources(client_programs PRIVATE mpi/world.c mpi/point_to_point.c mpi/collectives.c
                                           mpi/one_sided.c mpi/threads.c mpi/windows.c
                                           mpi/any_source.c mpi/far_window.c mpi/spawn.c
                                           mpi/absent.c mpi/outages.c mpi/mismatch.c)
    file(GLOB benchmarks CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/benchmark/mpi/*.c)
    target_sources(client_programs PRIVATE ${benchmarks})
    find_file(SHMEM_HEADER shmem.h PATHS ${OpenMPI_INCLUDE_DIRS} NO_DEFAULT_PATH)
    if(SHMEM_HEADER)
        target_sources(client_programs PRIVATE mpi/openshmem.c)
    endif()
    if(CUDAToolkit_FOUND)
        target_sources(client_programs PRIVATE mpi/gpu.c)
        target_link_libraries(client_programs PRIVATE CUDA::cudart_static)
    endif()
endif()
