/* What the library did, seen from outside. A returned text lasts until the next is asked for. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

bool on_weft(void);

/* The payload that this worker has sent by a transport and a protocol; NULL stands for all. */
uint64_t traffic(const char *transport, const char *protocol);

/* Checks that the worker has sent at least so much, and all of it that way. UCX does not tell. */
#define CHECK_CARRIED_BY(transport, size) (HERE(), check_carried_by(transport, size))
void check_carried_by(const char *transport, uint64_t size);

const char *file_text(int fd);
const char *log_text(void);

/* Checks that something has been logged since the last such check, and that it names the cause. */
#define CHECK_LOGGED(cause) (HERE(), check_logged(cause))
void check_logged(const char *cause);

/* For the print calls: a stream, and then what was written to it. */
FILE *capture(void);
const char *captured(FILE *stream);

int occurrences(const char *text, const char *part);
bool is_stopped(pid_t process);
int open_descriptors(void);
int running_threads(void);
size_t heap_in_use(void);
double now(void);

/* Whether WEFT_TEST_FULL asks for the long form of a test. */
bool is_full_run(void);
