/* Stands between the library, as it is shipped, and all that it calls.
 *
 * A site is a call together with the library's stack beneath it, so a helper that allocates is a
 * site once for each way to reach it. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    SITE_FRAMES = 8,
    SITES_MAX = 4096
};

typedef struct {
    const char *call;
    void *frames[SITE_FRAMES];
} site_t;

typedef struct {
    enum {
        SURVEY,    /* fails nothing, and lists the sites */
        FAIL_SITE, /* fails one */
        INTERRUPT, /* every other call that can, returns EINTR */
        SHORTEN,   /* every call that can, moves half of what it was asked to */
    } mode;
    site_t site;
    unsigned skip;  /* how many times the site works first */
    unsigned burst; /* how many calls of that function fail from then on, wherever they are */

    /* Results. */
    atomic_uint faults;
    unsigned site_count;
    site_t sites[SITES_MAX];
    unsigned visits[SITES_MAX];
} plan_t;

/* Returns how many of the library's imports calls.c does not know, and names them. */
int shim_install(void *library);
void shim_follow(plan_t *plan);
/* Lists what the library has taken and not given back. Returns how many things that is. */
int shim_report_leaks(void);

bool site_equals(const site_t *a, const site_t *b);
/* Prints the command that turns it into lines of source. */
void site_print(const site_t *site);
