/* What the MPI programs share. */
#ifndef WEFT_BENCHMARK_MPI_COMMON_H
#define WEFT_BENCHMARK_MPI_COMMON_H

#include <dlfcn.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(bool holds, const char *complaint)
{
    if (holds)
        return;
    fprintf(stderr, "%s\n", complaint);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    abort(); /* the standard asks only for a best attempt */
}

/* So that no figure is credited to the wrong library. */
static inline void tell_library(void)
{
    printf("Weft is %s\n", dlsym(RTLD_DEFAULT, "weft_version") ? "loaded" : "absent");
}

#endif
