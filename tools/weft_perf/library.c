#include "library.h"

#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/weft.h>

#define FIND(function) ((__typeof__(function) *)dlsym(RTLD_DEFAULT, #function))

library_t library_loaded(void)
{
    library_t library = {0};
    __typeof__(weft_version) *version = FIND(weft_version);
    snprintf(library.name, sizeof(library.name), "%s", version ? "Weft" : "UCX");
    snprintf(library.version, sizeof(library.version), "%s",
             version ? version() : ucp_get_version_string());

    Dl_info object;
    char file[PATH_MAX];
    if (dladdr(FIND(ucp_init_version), &object)) {
        snprintf(file, sizeof(file), "%s", object.dli_fname);
        if (!realpath(dirname(file), library.folder))
            library.folder[0] = '\0';
    }
    return library;
}

static void add_to_path(text_t *path, const char *part)
{
    if (!strstr(path->text, part))
        text_append(path, "%s%s", path->text[0] ? " + " : "", part);
}

static text_t path_from_counters(const weft_traffic_t *counters, size_t count)
{
    /* Messages weigh a byte each, for the sake of empty ones. */
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += counters[i].bytes + counters[i].messages;

    /* A negligible share is our own signalling, or the messages sent while connecting. */
    text_t path = {0};
    for (const weft_traffic_t *counter = counters; counter < counters + count; counter++)
        if (counter->bytes + counter->messages > total / 50)
            add_to_path(&path, text_format("%s %s", counter->transport, counter->protocol).text);
    return path;
}

static text_t path_from_endpoint(ucp_ep_h ep)
{
    ucp_transport_entry_t lanes[16];
    ucp_ep_attr_t attributes = {
        .field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
        .transports = {.entries = lanes,
                       .num_entries = countof(lanes),
                       .entry_size = sizeof(lanes[0])},
    };
    if (ucp_ep_query(ep, &attributes) != UCS_OK)
        return text_format("unknown");

    text_t path = {0};
    for (unsigned i = 0; i < attributes.transports.num_entries; i++)
        add_to_path(&path, lanes[i].transport_name);
    return path;
}

text_t library_path_taken(ucp_worker_h worker, ucp_ep_h ep)
{
    __typeof__(weft_worker_traffic) *traffic = FIND(weft_worker_traffic);
    if (!traffic)
        return path_from_endpoint(ep);

    weft_traffic_t counters[32];
    size_t count = traffic(worker, counters, countof(counters));
    return path_from_counters(counters, ucs_min(count, countof(counters)));
}
