/* weft_footprint measures what scale costs, on any library that implements UCP. No figure is a
 * time, so the machine need not be idle. */
#include "burst.h"
#include "library.h"
#include "memory.h"
#include "sharing.h"

#include "common/json.h"
#include "ucs/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define TIME_LIMIT_SECONDS 300
#define MAX_BURST          (4 * MIB)
#define MAX_LINGER_MS      60000

static const char help[] = "usage: weft_footprint endpoints COUNT      unused, all to one worker\n"
                           "       weft_footprint peers COUNT          unused, each to a worker\n"
                           "       weft_footprint unexpected COUNT     messages of 8 bytes\n"
                           "       weft_footprint searched COUNT       the same, after a probe\n"
                           "       weft_footprint sends COUNT MS       a burst, and MS after it\n"
                           "       weft_footprint receives COUNT MS    the same of receives\n"
                           "       weft_footprint request              its size\n"
                           "       weft_footprint all-to-all RANKS SIZE ROUNDS\n"
                           "       weft_footprint threads SIZE         pages that both write\n"
                           "       weft_footprint threads-with-lock SIZE\n";

static uint64_t number(const char *text, uint64_t most)
{
    size_t value;
    if (!ucs_parse_size(text, &value) || value < 1 || value > most)
        fail("expected a number from 1 to %" PRIu64 ", not '%s'", most, text);
    return value;
}

static double linger(const char *milliseconds)
{
    return (double)number(milliseconds, MAX_LINGER_MS) / 1e3;
}

static json_t *describe_usage(usage_t usage)
{
    return JSON_OF({"library", json_text(library_loaded().name)},
                   {"bytes", json_integer(usage.bytes)},
                   {"descriptors", json_integer(usage.descriptors)});
}

static json_t *describe_burst(burst_t burst)
{
    return JSON_OF({"library", json_text(library_loaded().name)},
                   {"sender_absent", json_integer(burst.sender.absent)},
                   {"sender_polled", json_integer(burst.sender.polled)},
                   {"sender_kept", json_integer(burst.sender.kept)},
                   {"receiver_absent", json_integer(burst.receiver.absent)},
                   {"receiver_polled", json_integer(burst.receiver.polled)},
                   {"receiver_kept", json_integer(burst.receiver.kept)});
}

static json_t *describe_pages(pages_t pages)
{
    return JSON_OF({"library", json_text(library_loaded().name)},
                   {"written", json_integer(pages.written)},
                   {"shared", json_integer(pages.shared)});
}

static json_t *measure(const char *what, char **values, int count)
{
    if (count == 1 && strcmp(what, "endpoints") == 0)
        return describe_usage(endpoints_to_one_peer(number(values[0], MIB)));
    if (count == 1 && strcmp(what, "peers") == 0)
        return describe_usage(endpoints_to_many_peers(number(values[0], 128 * KIB)));
    if (count == 1 && strcmp(what, "unexpected") == 0)
        return describe_usage(unexpected_messages(number(values[0], MIB), false));
    if (count == 1 && strcmp(what, "searched") == 0)
        return describe_usage(unexpected_messages(number(values[0], MIB), true));
    if (count == 2 && strcmp(what, "sends") == 0)
        return describe_burst(burst_of_sends(number(values[0], MAX_BURST), linger(values[1])));
    if (count == 2 && strcmp(what, "receives") == 0)
        return describe_burst(burst_of_receives(number(values[0], MAX_BURST), linger(values[1])));
    if (count == 0 && strcmp(what, "request") == 0)
        return describe_usage((usage_t){.bytes = (int64_t)request_size()});
    if (count == 3 && strcmp(what, "all-to-all") == 0)
        return describe_usage(all_to_all(number(values[0], MAX_RANKS), number(values[1], MIB),
                                         number(values[2], MIB)));
    if (count == 1 && strcmp(what, "threads") == 0)
        return describe_pages(pages_written_by_threads(number(values[0], 16 * MIB), false));
    if (count == 1 && strcmp(what, "threads-with-lock") == 0)
        return describe_pages(pages_written_by_threads(number(values[0], 16 * MIB), true));
    fputs(help, stderr);
    exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    alarm(TIME_LIMIT_SECONDS);
    setenv("UCX_NET_DEVICES", "lo", 0);
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* or memory would come in steps of 2 MiB */
    allow_many_descriptors();

    json_print(measure(argc > 1 ? argv[1] : "", argv + 2, argc - 2), 0);
    fflush(stdout);
    _exit(EXIT_SUCCESS); /* threads may still hold workers */
}
