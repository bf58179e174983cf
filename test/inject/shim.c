#include "shim.h"

#include "../api/harness/gpu.h"
#include "../chaos/check.h"
#include "calls.h"
#include "imports.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

/* Every call that is wrapped takes integers and pointers, which travel the same way whatever their
 * types. The longest, cuIpcOpenMemHandle, has a structure that fills the last eight of these. */
#define WORDS(each)                                                                                \
    each(0), each(1), each(2), each(3), each(4), each(5), each(6), each(7), each(8), each(9),      \
        each(10), each(11), each(12), each(13)
#define PARAMETER(i) long word##i
#define NAME(i)      word##i
#define ELEMENT(i)   words[i]

enum {
    IMPORTS_MAX = 192,
    THINGS_MAX = 4096,
    VECTORS_MAX = 128,
    CUDA_NOT_READY = 600
};

typedef struct {
    const char *name;
    const call_t *call;
    long (*function)(WORDS(PARAMETER));
} import_t;

static import_t imports[IMPORTS_MAX];
static unsigned import_count;
static int unknown_count;
static plan_t *plan;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    long thing;
    site_t site;
} things[THINGS_MAX];
static unsigned thing_count;
static atomic_bool context_lost;

/* Sites. */

bool site_equals(const site_t *a, const site_t *b)
{
    return !strcmp(a->call, b->call) && !memcmp(a->frames, b->frames, sizeof(a->frames));
}

static site_t site_here(const import_t *import)
{
    void *frames[SITE_FRAMES + 8];
    int count = backtrace(frames, SITE_FRAMES + 8), at = 0;
    while (at < count && !imports_owner_holds(frames[at]))
        at++;
    site_t site = {.call = import->name};
    for (int i = 0; i < SITE_FRAMES && at < count && imports_owner_holds(frames[at]); i++)
        site.frames[i] = frames[at++];
    return site;
}

void site_print(const site_t *site)
{
    printf("    %s from:", site->call);
    Dl_info object, previous = {0};
    for (int i = 0; i < SITE_FRAMES && dladdr(site->frames[i], &object); i++, previous = object) {
        if (object.dli_fbase != previous.dli_fbase)
            printf("%s addr2line -fips -e %s", i ? ";" : "", object.dli_fname);
        printf(" %tx", (char *)site->frames[i] - 1 - (char *)object.dli_fbase);
    }
    printf("\n");
}

static void survey(const import_t *import)
{
    site_t site = site_here(import);
    pthread_mutex_lock(&lock);
    unsigned i = 0;
    while (i < plan->site_count && !site_equals(&plan->sites[i], &site))
        i++;
    CHECK(i < SITES_MAX);
    plan->site_count += i == plan->site_count;
    plan->sites[i] = site;
    plan->visits[i]++;
    pthread_mutex_unlock(&lock);
}

static bool is_due(const import_t *import)
{
    static atomic_uint visits;
    if (plan->faults >= plan->burst || strcmp(import->name, plan->site.call) != 0)
        return false;
    if (plan->faults)
        return true;
    site_t site = site_here(import);
    return site_equals(&site, &plan->site) && visits++ == plan->skip;
}

/* Things. */

static void take(long thing, const import_t *import, void *caller)
{
    pthread_mutex_lock(&lock);
    CHECK(thing_count < THINGS_MAX);
    things[thing_count].thing = thing;
    things[thing_count++].site = (site_t){import->name, {caller}};
    pthread_mutex_unlock(&lock);
}

static bool is_cuda(const char *call)
{
    return !strncmp(call, "cu", 2);
}

/* Pages that are mapped and then registered are two things at one address. */
static bool give_back(long thing, const import_t *import)
{
    pthread_mutex_lock(&lock);
    unsigned i = thing_count;
    while (i && (things[i - 1].thing != thing ||
                 is_cuda(things[i - 1].site.call) != is_cuda(import->name)))
        i--;
    if (i)
        things[i - 1] = things[--thing_count];
    pthread_mutex_unlock(&lock);
    return i;
}

int shim_report_leaks(void)
{
    int count = 0;
    for (unsigned i = 0; i < thing_count; i++) {
        if (context_lost && is_cuda(things[i].site.call))
            continue;
        printf("%s never gave back the result of\n", check_name);
        site_print(&things[i].site);
        count++;
    }
    fflush(stdout);
    return count;
}

static long call_and_count(const import_t *import, const long *words, void *caller)
{
    ownership_t ownership = import->call->ownership;
    bool held = (ownership == RELEASES_A_THING || ownership == REPLACES_A_THING) &&
                give_back(words[0], import);
    long result = import->function(WORDS(ELEMENT));
    if ((ownership == RETURNS_A_THING || ownership == REPLACES_A_THING) && result && result != -1)
        take(result, import, caller);
    else if (ownership == STORES_A_THING && !(int)result)
        take(*(long *)words[0], import, caller);
    else if ((ownership == ADOPTS_A_THING && !(int)result) ||
             (ownership == REPLACES_A_THING && held))
        take(words[0], import, caller);
    return result;
}

/* Faults. */

static bool can_fail(const import_t *import, const long *words)
{
    bool only_forgets = !strcmp(import->name, "epoll_ctl") && (int)words[1] == EPOLL_CTL_DEL;
    return import->call->failure != NEVER_FAILS && !only_forgets;
}

static long fail(const import_t *import, const long *words, void *caller)
{
    const call_t *call = import->call;
    plan->faults++;
    while (call->failure == ENDS_IN_ERROR &&
           (int)call_and_count(import, words, caller) == CUDA_NOT_READY)
        continue;
    if (call->failure == LOSES_CONTEXT) {
        context_lost = true;
        DRIVER(cuCtxSynchronize, void)();
    }
    errno = call->error;
    return call->failure == RETURNS_MINUS_ONE ? -1
           : call->failure == RETURNS_NULL    ? 0
                                              : call->error;
}

static bool is_interrupted(const import_t *import)
{
    static __thread bool was_interrupted[IMPORTS_MAX];
    bool *turn = &was_interrupted[import - imports];
    return import->call->interruptible && (*turn = !*turn);
}

/* Copies the vectors that make up the first half. Returns how many those are. */
static size_t halve(struct iovec *half, const struct iovec *whole, size_t count)
{
    size_t left = 0, used = 0;
    CHECK(count <= VECTORS_MAX);
    for (size_t i = 0; i < count; i++)
        left += whole[i].iov_len;
    for (left -= left / 2; left; left -= half[used++].iov_len) {
        half[used] = whole[used];
        half[used].iov_len = half[used].iov_len < left ? half[used].iov_len : left;
    }
    return used;
}

static bool keeps_boundaries(int fd)
{
    int type;
    socklen_t length = sizeof(type);
    return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &length) == 0 && type != SOCK_STREAM;
}

static long shorten(const import_t *import, long *words)
{
    shortening_t shortening = import->call->shortening;
    struct iovec half[VECTORS_MAX];
    if (shortening != IN_VECTORS && keeps_boundaries((int)words[0]))
        return import->function(WORDS(ELEMENT));
    plan->faults++;
    if (shortening == THIRD_ARGUMENT) {
        words[2] -= words[2] / 2;
        return import->function(WORDS(ELEMENT));
    }
    if (shortening == IN_VECTORS) {
        words[2] = (long)halve(half, (const struct iovec *)words[1], words[2]);
        words[1] = (long)half;
        return import->function(WORDS(ELEMENT));
    }
    struct msghdr *message = (struct msghdr *)words[1], whole = *message;
    message->msg_iovlen = halve(half, whole.msg_iov, whole.msg_iovlen);
    message->msg_iov = half;
    long result = import->function(WORDS(ELEMENT));
    message->msg_iov = whole.msg_iov;
    message->msg_iovlen = whole.msg_iovlen;
    return result;
}

static long intercept(const import_t *import, long *words, void *caller)
{
    if (!plan) /* the supervisor */
        return import->function(WORDS(ELEMENT));
    if (plan->mode == SURVEY && can_fail(import, words))
        survey(import);
    if (plan->mode == FAIL_SITE && can_fail(import, words) && is_due(import))
        return fail(import, words, caller);
    if (plan->mode == SHORTEN && import->call->shortening != WHOLE)
        return shorten(import, words);
    if (plan->mode == INTERRUPT && is_interrupted(import)) {
        plan->faults++;
        errno = EINTR;
        return -1;
    }
    return call_and_count(import, words, caller);
}

/* One entry point for each import, which is how intercept() knows what was called. The pointer
 * spares compilers and linters from following each of them. */
static long (*volatile interceptor)(const import_t *, long *, void *) = intercept;

// clang-format off
#define SIXTEEN(each, high)                                                                        \
    each(high##0) each(high##1) each(high##2) each(high##3) each(high##4) each(high##5)            \
    each(high##6) each(high##7) each(high##8) each(high##9) each(high##a) each(high##b)            \
    each(high##c) each(high##d) each(high##e) each(high##f)
#define ALL(each)                                                                                  \
    SIXTEEN(each, 0x0) SIXTEEN(each, 0x1) SIXTEEN(each, 0x2) SIXTEEN(each, 0x3)                    \
    SIXTEEN(each, 0x4) SIXTEEN(each, 0x5) SIXTEEN(each, 0x6) SIXTEEN(each, 0x7)                    \
    SIXTEEN(each, 0x8) SIXTEEN(each, 0x9) SIXTEEN(each, 0xa) SIXTEEN(each, 0xb)
#define DEFINE_ENTRY(number)                                                                       \
    __attribute__((no_sanitize("address", "undefined", "thread")))                                 \
    static long entry_##number(WORDS(PARAMETER))                                                   \
    {                                                                                              \
        return interceptor(&imports[number], (long[]){WORDS(NAME)}, __builtin_return_address(0));  \
    }
#define LIST_ENTRY(number) entry_##number,
ALL(DEFINE_ENTRY)
static long (*const entries[IMPORTS_MAX])(WORDS(PARAMETER)) = {ALL(LIST_ENTRY)};
// clang-format on

static void *wrap(const char *name, void *function)
{
    const call_t *call = call_named(name);
    if (!call && ++unknown_count)
        printf("the library imports %s: say in test/inject/calls.c how it can fail\n", name);
    if (!call || (call->failure == NEVER_FAILS && !call->ownership && !call->interruptible))
        return function;
    CHECK(import_count < IMPORTS_MAX);
    imports[import_count] = (import_t){name, call, function};
    return entries[import_count++];
}

int shim_install(void *library)
{
    void *frame;
    backtrace(&frame, 1); /* loads the unwinder */
    unknown_count = 0;
    imports_replace(library, wrap);
    return unknown_count;
}

void shim_follow(plan_t *given)
{
    plan = given;
}
