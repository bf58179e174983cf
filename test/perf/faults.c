/* Preloaded under weft_perf to play a broken library. The message's size picks the fault. */
#include <dlfcn.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

enum {
    SIZE_STALE = 101, /* every send carries the first one's contents */
    SIZE_SHORT = 102, /* the last byte is left out, from the second send on */
    SIZE_HANG = 103,
    SIZE_DEATH = 104,
    SIZE_LOST_PUT = 105,   /* puts report success and do nothing, from the second on */
    SIZE_SLOW_SPELL = 106, /* after many quick sends or puts, some take 10 ms each */
    SIZE_CROSSED = 107,    /* the first two threads send with each other's tags */
    SIZE_ONE_STALE = 108,  /* the fifth send carries the contents of the one before */
    SIZE_MISPLACED = 192,  /* the hundredth put carries the bytes of the one before */
};

static bool is_first(size_t size)
{
    static size_t previous;
    bool first = size != previous;
    previous = size;
    return first;
}

static void slow_spell(void)
{
    static int calls;
    if (++calls > 1000 && calls <= 1550)
        usleep(10000);
}

static const void *stale_once(const void *buffer)
{
    static char snapshot[SIZE_ONE_STALE];
    static int calls;
    if (++calls == 4)
        memcpy(snapshot, buffer, sizeof(snapshot));
    return calls == 5 ? snapshot : buffer;
}

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param)
{
    static char snapshot[SIZE_STALE];
    if (count == SIZE_STALE) {
        if (is_first(count))
            memcpy(snapshot, buffer, count);
        buffer = snapshot;
    } else if (count == SIZE_SHORT && !is_first(count)) {
        count--;
    } else if (count == SIZE_HANG) {
        sleep(600);
    } else if (count == SIZE_DEATH) {
        raise(SIGTERM);
    } else if (count == SIZE_SLOW_SPELL) {
        slow_spell();
    } else if (count == SIZE_ONE_STALE) {
        buffer = stale_once(buffer);
    } else if (count == SIZE_CROSSED) {
        tag ^= 1;
    }
    return REAL(ucp_tag_send_nbx)(ep, buffer, count, tag, param);
}

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    static const void *previous;
    static int puts;
    if (count == SIZE_MISPLACED && ++puts == 100)
        buffer = previous;
    previous = buffer;
    if (count == SIZE_LOST_PUT && !is_first(count))
        return NULL;
    if (count == SIZE_SLOW_SPELL)
        slow_spell();
    return REAL(ucp_put_nbx)(ep, buffer, count, remote_addr, rkey, param);
}
