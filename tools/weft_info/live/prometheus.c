/* The report in Prometheus's text format. Rates are left to its rate(). */
#include "live.h"

#include "ucs/text.h"

typedef enum {
    PROCESS,
    WORKER,
    PEER
} level_t;

typedef struct {
    level_t level;
    const char *name;
    const char *key; /* a string's is a label of the value 1, and an object's members are causes */
    const char *help;
} metric_t;

static const metric_t metrics[] = {
    {PROCESS, "process_state", "state", "Whether the process answers."},
    {PROCESS, "process_truncated", "truncated", "Whether its queues are longer than is counted."},
    {WORKER, "worker_state", "state", "What the application is doing with the worker."},
    {WORKER, "worker_posted_receives", "posted", "Receives that wait for a message."},
    {WORKER, "worker_unexpected_messages", "unexpected", "Messages that wait for the application."},
    {WORKER, "worker_stored_bytes", "stored_bytes", "What those take of the budget."},
    {WORKER, "worker_budget_bytes", "budget_bytes", "WEFT_UNEXPECTED_BUDGET."},
    {PEER, "peer_state", "state", "Whether the peer is connected."},
    {PEER, "peer_path", "path", "The transports and the device that reach the peer."},
    {PEER, "peer_sent_bytes_total", "bytes", "Payload of the operations towards the peer."},
    {PEER, "peer_sent_messages_total", "messages", "Operations towards the peer."},
    {PEER, "peer_queued_requests", "queued", "Operations with the peer that have not ended."},
    {PEER, "peer_unexpected_messages", "unexpected", "Its messages that wait for the application."},
    {PEER, "peer_healed_links_total", "healed", "Times that its link was replaced."},
    {PEER, "peer_slow_sends_total", "slow", "Sends that took a slower way than the path has."},
};

static void print_label(const char *name, const char *value)
{
    char plain[256];
    ucs_escape(value, plain, sizeof(plain));
    printf(",%s=\"", name);
    for (const char *each = plain; *each; each++)
        printf(*each == '\\' || *each == '"' ? "\\%c" : "%c", *each);
    putchar('"');
}

/* `path` has the objects from the process down. */
static void print_sample(const metric_t *metric, const json_t *const *path, const char *label,
                         const char *text, json_int_t value)
{
    printf("weft_%s{pid=\"%.0f\"", metric->name, number_of(path[PROCESS], "pid"));
    print_label("program", text_of(path[PROCESS], "program"));
    if (json_object_get(path[PROCESS], "rank"))
        printf(",rank=\"%.0f\"", number_of(path[PROCESS], "rank"));
    if (metric->level >= WORKER) {
        print_label("worker", text_of(path[WORKER], "id"));
        print_label("name", text_of(path[WORKER], "name"));
    }
    if (metric->level == PEER)
        print_label("peer", text_of(path[PEER], "id"));
    if (label)
        print_label(label, text);
    printf("} %" JSON_INTEGER_FORMAT "\n", value);
}

static void print_samples(const metric_t *metric, const json_t *const *path)
{
    json_t *value = json_object_get(path[metric->level], metric->key), *count;
    const char *cause;
    if (json_is_string(value))
        print_sample(metric, path, metric->key, json_string_value(value), 1);
    else if (!json_is_object(value))
        print_sample(metric, path, NULL, NULL, json_is_true(value) + json_integer_value(value));
    json_object_foreach (value, cause, count)
        print_sample(metric, path, "cause", cause, json_integer_value(count));
}

static void descend(const metric_t *metric, const json_t **path, level_t level, const json_t *list)
{
    array_for_each (object, list) {
        path[level] = object;
        /* Processes that have no number here would all have the same labels. */
        if (level == metric->level && (level != PROCESS || number_of(object, "pid")))
            print_samples(metric, path);
        else if (level < metric->level && level < PEER)
            descend(metric, path, level + 1,
                    json_object_get(object, level == PROCESS ? "workers" : "peers"));
    }
}

void print_metrics(const json_t *processes)
{
    for (const metric_t *metric = metrics; metric < metrics + countof(metrics); metric++) {
        printf("# HELP weft_%s %s\n", metric->name, metric->help);
        printf("# TYPE weft_%s %s\n", metric->name,
               strstr(metric->name, "_total") ? "counter" : "gauge");
        descend(metric, (const json_t * [PEER + 1]){0}, PROCESS, processes);
    }
}
