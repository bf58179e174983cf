/* What the MPI programs share. */
#pragma once

#include <dlfcn.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static int rank, ranks;

static inline void require(bool holds, const char *complaint)
{
    if (holds)
        return;
    fprintf(stderr, "%s\n", complaint);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    abort(); /* the standard asks only for a best attempt */
}

/* Returns the program's first argument, a positive number. Rank 0 says which library it has, so
 * that no figure is credited to the wrong one. */
static inline double start_job(int argc, char **argv, const char *usage)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    double argument = argc >= 2 ? strtod(argv[1], NULL) : 0;
    require(argument > 0, usage);
    if (rank == 0)
        printf("Weft is %s\n", dlsym(RTLD_DEFAULT, "weft_version") ? "loaded" : "absent");
    return argument;
}
