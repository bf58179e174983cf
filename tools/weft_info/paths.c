#include "paths.h"

#include "library.h"
#include "reports.h"

#include "ucp/core/worker.h"
#include "uct/describe.h"

static void explain(const options_t *options, ucp_worker_h worker, uct_distance_t distance,
                    ucp_explanation_t *explanation)
{
    ucp_explain_distance(worker, distance, explanation);
    unsigned kept = 0;
    for (unsigned i = 0; i < explanation->row_count; i++) {
        const ucp_row_t *row = &explanation->rows[i];
        if (options->from == ANY ||
            ((int)row->from == options->from && (int)row->to == options->to))
            explanation->rows[kept++] = *row;
    }
    explanation->row_count = kept;
}

/* Describing the GPU's transports starts its driver, so all are described before any is asked. */
static unsigned place_memory(ucp_worker_h worker, const char *link, uct_placement_t *placements)
{
    const uct_context_t *context = worker->uct.context;
    uct_description_t each;
    uct_describe_ops_t ops = {0};
    if (!link || strcmp(link, "rc_verbs") != 0)
        return 0;
    for (unsigned id = 0; uct_context_describe(context, id, &each); id++)
        if (each.ops.placements)
            ops = each.ops;
    return ops.placements ? ops.placements(context, placements) : 0;
}

static json_t *json_placements(ucp_worker_h worker, const char *link)
{
    uct_placement_t all[UCT_PLACEMENTS_MAX];
    json_t *nics = json_object();
    for (unsigned i = 0, count = place_memory(worker, link, all); i < count; i++)
        json_object_set_new(
            nics, all[i].memory,
            JSON_OF({"ports", json_text(all[i].nics)}, {"path", json_text(all[i].path)}));
    return nics;
}

static json_t *json_row(const ucp_row_t *row)
{
    json_t *last = row->last == SIZE_MAX ? json_null() : json_integer(row->last);
    return JSON_OF({"from", json_text(ucs_memory_type_names[row->from])},
                   {"to", json_text(ucs_memory_type_names[row->to])},
                   {"first", json_integer(row->first)}, {"last", last},
                   {"protocol", json_text(row->protocol)}, {"transport", json_text(row->transport)},
                   {"staged_by", json_text(row->stager)});
}

json_t *json_paths(const options_t *options, ucp_worker_h worker, uct_distance_t distance)
{
    ucp_explanation_t explanation;
    explain(options, worker, distance, &explanation);
    json_t *rows = json_array(), *transports = json_object();
    for (unsigned i = 0; i < explanation.row_count; i++)
        json_array_append_new(rows, json_row(&explanation.rows[i]));
    for (unsigned i = 0; i < explanation.ruling_count; i++) {
        const ucp_ruling_t *ruling = &explanation.rulings[i];
        json_object_set_new(
            transports, ruling->transport,
            JSON_OF({"used", json_boolean(ruling->used)}, {"reason", json_text(ruling->reason)}));
    }
    return JSON_OF({"link", json_text(explanation.link)}, {"rows", rows},
                   {"transports", transports}, {"nics", json_placements(worker, explanation.link)});
}

void print_paths(const options_t *options, ucp_worker_h worker, uct_distance_t distance,
                 const char *margin)
{
    static const char *const peers[] = {
        [UCT_DISTANCE_SELF] = "The worker itself",
        [UCT_DISTANCE_HOST] = "Another process on this host",
        [UCT_DISTANCE_CONTAINER] = "A container on this host that shares /dev/shm",
        [UCT_DISTANCE_NETWORK] = "Another host like this one",
    };
    ucp_explanation_t explanation;
    explain(options, worker, distance, &explanation);
    printf("%s%s (%s): %s%s\n", margin, peers[distance], peer_names[distance],
           explanation.link ? "over " : "cannot be reached", explanation.link ?: "");
    char indented[16];
    snprintf(indented, sizeof(indented), "%s  ", margin);
    if (explanation.link && !explanation.row_count)
        printf("%sThat memory cannot be moved here.\n", indented);
    ucp_explanation_print(&explanation, indented, stdout);
    uct_placement_t all[UCT_PLACEMENTS_MAX];
    for (unsigned i = 0, count = place_memory(worker, explanation.link, all); i < count; i++)
        printf("%s%-10s goes by %s: %s\n", indented, all[i].memory, all[i].nics, all[i].path);
}

bool report_paths(const options_t *options)
{
    ucp_context_h context = open_context(options->features);
    ucp_worker_h worker = open_worker(context);
    json_t *report = worker ? begin_report("explain") : NULL;
    for (int peer = 0; worker && peer_names[peer]; peer++) {
        if (options->peer != ANY && options->peer != peer)
            continue;
        if (options->peer == ANY && peer && !report)
            putchar('\n');
        if (report)
            json_object_set_new(report, peer_names[peer], json_paths(options, worker, peer));
        else
            print_paths(options, worker, peer, "");
    }
    bool ok = worker;
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return ok;
}
