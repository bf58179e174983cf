/* What the MPI and OpenSHMEM programs share: assertions, and buffers whose contents can be told. */
#ifndef WEFT_TEST_CLIENTS_CHECK_H
#define WEFT_TEST_CLIENTS_CHECK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB            1024
#define MIB            (KIB * KIB)
#define LENGTH(array)  ((int)(sizeof(array) / sizeof((array)[0])))
#define CHECK(holding) check_that((holding), #holding, __FILE__, __LINE__)

/* Ends the process, and so the job, unless `holding`. */
void check_that(bool holding, const char *text, const char *file, int line);

/* The line that the harness counts, one from each rank. */
void report_passed(int rank);

void *zeroed(size_t size);

/* The pattern differs between seeds and has no short period, so that neither a misplaced fragment
 * nor another message's bytes pass for it. */
void fill_pattern(void *buffer, size_t size, int seed);
void *patterned(size_t size, int seed);
bool has_pattern(const void *buffer, size_t size, int seed);
bool is_zero(const void *buffer, size_t size);

#endif
