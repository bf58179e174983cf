#include "paths.h"

#include "json.h"
#include "library.h"
#include "reports.h"

static void keep_wanted_rows(const options_t *options, ucp_explanation_t *explanation)
{
    unsigned kept = 0;
    for (unsigned i = 0; i < explanation->row_count; i++) {
        const ucp_row_t *row = &explanation->rows[i];
        if (options->from == ANY ||
            ((int)row->from == options->from && (int)row->to == options->to))
            explanation->rows[kept++] = *row;
    }
    explanation->row_count = kept;
}

static void json_row(const ucp_row_t *row)
{
    json_begin_object(NULL);
    json_string("from", ucs_memory_type_names[row->from]);
    json_string("to", ucs_memory_type_names[row->to]);
    json_number("first", row->first);
    if (row->last == SIZE_MAX)
        json_string("last", NULL);
    else
        json_number("last", row->last);
    json_string("protocol", row->protocol);
    json_string("transport", row->transport);
    json_string("staged_by", row->stager);
    json_end_object();
}

static void json_explanation(const char *key, const ucp_explanation_t *explanation)
{
    json_begin_object(key);
    json_string("link", explanation->link);
    json_begin_array("rows");
    for (unsigned i = 0; i < explanation->row_count; i++)
        json_row(&explanation->rows[i]);
    json_end_array();
    json_begin_object("transports");
    for (unsigned i = 0; i < explanation->ruling_count; i++) {
        const ucp_ruling_t *ruling = &explanation->rulings[i];
        json_begin_object(ruling->transport);
        json_bool("used", ruling->used);
        json_string("reason", ruling->reason);
        json_end_object();
    }
    json_end_object();
    json_end_object();
}

void print_paths(const options_t *options, ucp_worker_h worker, uct_distance_t distance,
                 const char *key, const char *margin)
{
    static const char *const peers[] = {
        [UCT_DISTANCE_SELF] = "The worker itself",
        [UCT_DISTANCE_HOST] = "Another process on this host",
        [UCT_DISTANCE_CONTAINER] = "A container on this host, with a network of its own",
        [UCT_DISTANCE_NETWORK] = "Another host like this one",
    };
    ucp_explanation_t explanation;
    ucp_explain_distance(worker, distance, &explanation);
    keep_wanted_rows(options, &explanation);
    if (options->json) {
        json_explanation(key, &explanation);
        return;
    }
    printf("%s%s (%s): %s%s\n", margin, peers[distance], peer_names[distance],
           explanation.link ? "over " : "cannot be reached", explanation.link ?: "");
    char indented[16];
    snprintf(indented, sizeof(indented), "%s  ", margin);
    if (explanation.link && !explanation.row_count)
        printf("%sThat memory cannot be moved here.\n", indented);
    ucp_explanation_print(&explanation, indented, stdout);
}

bool report_paths(const options_t *options)
{
    ucp_context_h context = open_context(options->features);
    ucp_worker_h worker = open_worker(context);
    if (worker && options->json)
        json_begin_object("explain");
    for (int peer = 0; worker && peer_names[peer]; peer++) {
        if (options->peer != ANY && options->peer != peer)
            continue;
        if (options->peer == ANY && peer && !options->json)
            putchar('\n');
        print_paths(options, worker, (uct_distance_t)peer, peer_names[peer], "");
    }
    if (worker && options->json)
        json_end_object();
    bool ok = worker;
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return ok;
}
