/* From surveys to the JSON report. */
#include "live.h"

#include "common/files.h"
#include "ucs/clock.h"

#include <inttypes.h>
#include <stdlib.h>

static const char *const operations[UCP_OPS] = {
    [UCP_OP_NONE] = "other",
    [UCP_OP_TAG_SEND] = "tag_send",
    [UCP_OP_TAG_RECEIVE] = "tag_recv",
    [UCP_OP_AM_SEND] = "am_send",
    [UCP_OP_AM_RECEIVE] = "am_recv",
    [UCP_OP_STREAM_SEND] = "stream_send",
    [UCP_OP_STREAM_RECEIVE] = "stream_recv",
    [UCP_OP_PUT] = "put",
    [UCP_OP_GET] = "get",
    [UCP_OP_ATOMIC] = "atomic",
    [UCP_OP_FLUSH] = "flush",
    [UCP_OP_CLOSE] = "close",
    [UCP_OP_MESSAGE] = "message",
    [UCP_OP_STREAM_DATA] = "stream_data",
};

static const char *const waits[UCP_WAITS] = {
    [UCP_WAIT_MESSAGE] = "a message",
    [UCP_WAIT_RECEIVE] = "a receive",
    [UCP_WAIT_MATCH] = "the peer to receive it",
    [UCP_WAIT_CONNECTION] = "a connection",
    [UCP_WAIT_EARLIER] = "earlier operations",
    [UCP_WAIT_CREDIT] = "credit from the peer",
    [UCP_WAIT_ROOM] = "room in the link",
    [UCP_WAIT_TRANSFER] = "data to move",
    [UCP_WAIT_ACK] = "the peer's acknowledgement",
    [UCP_WAIT_GPU_STREAM] = "a CUDA stream",
    [UCP_WAIT_CALLBACK] = "progress to call back",
};

typedef union {
    uint8_t type;
    ucp_survey_worker_t worker;
    ucp_survey_peer_t peer;
    ucp_survey_item_t item;
} record_t;

/* Stops at anything that no process of this version writes. */
static bool next_record(const survey_t *survey, size_t *offset, record_t *record)
{
    static const size_t sizes[] = {[UCP_SURVEY_WORKER] = sizeof(record->worker),
                                   [UCP_SURVEY_PEER] = sizeof(record->peer),
                                   [UCP_SURVEY_ITEM] = sizeof(record->item)};
    uint8_t type = *offset < survey->length ? survey->records[*offset] : 0;
    if (!type || type >= countof(sizes) || sizes[type] > survey->length - *offset)
        return false;
    memcpy(record, survey->records + *offset, sizes[type]);
    *offset += sizes[type];
    return true;
}

/* Identities and tags are strings, as JSON's numbers do not hold 64 bits. */
static json_t *json_id(uint64_t id)
{
    return json_sprintf("%016" PRIx64, id);
}

static json_t *json_count(uint64_t count)
{
    return json_integer((json_int_t)ucs_min(count, INT64_MAX));
}

static json_t *json_field(char *text, size_t size)
{
    text[size - 1] = '\0';
    return json_text(text);
}

/* Workers, and the peers of each, are looked up by identity. A worker's own `peer` is zero. */
typedef struct {
    char text[2 * 16 + 1];
} name_t;

static name_t name_of(uint64_t worker, uint64_t peer)
{
    name_t name;
    snprintf(name.text, sizeof(name.text), "%016" PRIx64 "%016" PRIx64, worker, peer);
    return name;
}

static json_t *find(const json_t *index, uint64_t worker, uint64_t peer)
{
    return json_object_get(index, name_of(worker, peer).text);
}

/* The counters that rates come from. */
static json_t *index_counters(const surveys_t *surveys)
{
    json_t *index = json_object();
    for (const survey_t *survey = surveys->each; survey < surveys->each + surveys->count;
         survey++) {
        record_t record;
        uint64_t worker = 0;
        for (size_t at = 0; next_record(survey, &at, &record) && record.type != UCP_SURVEY_ITEM;) {
            bool is_peer = record.type == UCP_SURVEY_PEER;
            worker = is_peer ? worker : record.worker.id;
            json_object_set_new(index, name_of(worker, is_peer ? record.peer.id : 0).text,
                                is_peer ? JSON_OF({"messages", json_count(record.peer.messages)},
                                                  {"bytes", json_count(record.peer.bytes)})
                                        : JSON_OF({"polls", json_count(record.worker.polls)},
                                                  {"time", json_count(survey->header.time)}));
        }
    }
    return index;
}

typedef struct {
    const json_t *earlier; /* from index_counters() */
    json_t *objects;       /* the report's workers and peers */
    json_t *owners;        /* the process of each worker */
    bool with_requests;
} builder_t;

static const char *state_of(const ucp_survey_worker_t *worker, const json_t *earlier)
{
    if (earlier && number_of(earlier, "polls") != worker->polls)
        return "polling";
    if (worker->in_callback)
        return "in a callback";
    if (worker->in_call)
        return "in a call";
    return worker->armed ? "asleep" : "outside Weft";
}

static json_t *worker_report(const builder_t *builder, ucp_survey_worker_t *worker)
{
    bool lists = builder->with_requests;
    return JSON_OF(
        {"id", json_id(worker->id)}, {"name", json_field(worker->name, sizeof(worker->name))},
        {"state", json_string(state_of(worker, find(builder->earlier, worker->id, 0)))},
        {"tag_sender_mask", lists ? json_id(worker->tag_sender_mask) : NULL},
        {"posted", json_integer(0)}, {"unexpected", json_integer(0)},
        {"stored_bytes", json_count(worker->stored)}, {"budget_bytes", json_count(worker->budget)},
        {"peers", json_array()}, {"requests", lists ? json_array() : NULL},
        {"messages", lists ? json_array() : NULL});
}

/* A peer that is new since the worker's last survey has had all its traffic since. */
static json_t *rate(uint64_t count, const json_t *earlier, const char *key, double seconds)
{
    return json_real(seconds > 0 ? ucs_max((double)count - number_of(earlier, key), 0) / seconds
                                 : 0);
}

static json_t *peer_report(ucp_survey_peer_t *peer, const json_t *earlier, double seconds)
{
    const char *state = peer->failed      ? "failed"
                        : peer->healing   ? "healing"
                        : peer->connected ? "connected"
                                          : "unconnected";
    return JSON_OF({"id", json_id(peer->id)}, {"path", json_field(peer->path, sizeof(peer->path))},
                   {"state", json_string(state)}, {"bytes", json_count(peer->bytes)},
                   {"messages", json_count(peer->messages)},
                   {"bytes_per_second", rate(peer->bytes, earlier, "bytes", seconds)},
                   {"messages_per_second", rate(peer->messages, earlier, "messages", seconds)},
                   {"queued", json_integer(0)}, {"unexpected", json_integer(peer->deferred)},
                   {"healed", json_count(peer->healed)},
                   {"slow", JSON_OF({"copied", json_count(peer->slow[UCP_SLOW_COPIED])},
                                    {"staged", json_count(peer->slow[UCP_SLOW_STAGED])},
                                    {"no_credit", json_count(peer->slow[UCP_SLOW_NO_CREDIT])})});
}

static void count_up(json_t *object, const char *key, json_int_t step)
{
    json_t *counter = json_object_get(object, key);
    json_integer_set(counter, json_integer_value(counter) + step);
}

static json_t *item_report(const ucp_survey_item_t *item)
{
    bool tagged = item->operation == UCP_OP_TAG_SEND || item->operation == UCP_OP_TAG_RECEIVE ||
                  item->operation == UCP_OP_MESSAGE;
    bool has_age = item->operation != UCP_OP_STREAM_DATA;
    return JSON_OF(
        {"operation", json_string(operations[item->operation])},
        {"peer", item->peer ? json_id(item->peer) : NULL},
        {"tag", tagged ? json_id(item->tag) : NULL}, {"mask", tagged ? json_id(item->mask) : NULL},
        {"bytes", json_count(item->length)},
        {"memory", item->memory ? json_string(ucs_memory_type_names[item->memory]) : NULL},
        {"age_seconds", has_age ? json_real((double)item->age / UCP_TICKS_PER_SECOND) : NULL},
        {"waits_for", json_string(waits[item->wait])});
}

static void add_item(const builder_t *builder, const ucp_survey_item_t *item)
{
    json_t *worker = find(builder->objects, item->worker, 0);
    json_t *peer = item->peer ? find(builder->objects, item->worker, item->peer) : NULL;
    if (!worker || item->operation >= UCP_OPS || item->wait >= UCP_WAITS ||
        item->memory > UCS_MEMORY_TYPE_CUDA_MANAGED)
        return;
    bool is_message = item->wait == UCP_WAIT_RECEIVE;
    if (is_message)
        count_up(worker, "unexpected", 1);
    if (item->wait == UCP_WAIT_MESSAGE)
        count_up(worker, "posted", 1);
    else
        count_up(peer, is_message ? "unexpected" : "queued", 1);
    if (builder->with_requests)
        json_array_append_new(json_object_get(worker, is_message ? "messages" : "requests"),
                              item_report(item));
}

/* From the launcher's variables. */
static json_t *rank_of(pid_t pid)
{
    static const char *const formats[] = {"RANK=%9u", "OMPI_COMM_WORLD_RANK=%9u", "PMIX_RANK=%9u",
                                          "PMI_RANK=%9u", "SLURM_PROCID=%9u"};
    char path[32], *variable = NULL;
    snprintf(path, sizeof(path), "/proc/%d/environ", pid);
    FILE *environment = fopen(path, "re");
    size_t best = countof(formats), size = 0;
    unsigned rank = 0;
    while (environment && getdelim(&variable, &size, '\0', environment) > 0)
        for (size_t i = 0; i < best; i++)
            if (sscanf(variable, formats[i], &rank) == 1)
                best = i;
    if (environment)
        fclose(environment);
    free(variable);
    return best < countof(formats) ? json_integer(rank) : NULL;
}

static json_t *process_report(const builder_t *builder, const survey_t *survey)
{
    line_t program;
    unsigned gaps = survey->length ? survey->header.gaps : 0;
    json_t *workers = json_array();
    json_t *process =
        JSON_OF({"pid", json_integer(survey->pid)},
                {"program", json_text(first_line(program, "/proc/%d/comm", survey->pid))},
                {"rank", rank_of(survey->pid)}, {"state", json_string(survey->state)},
                {"truncated", json_boolean(gaps & (UCP_SURVEY_FULL | UCP_SURVEY_CUT))},
                {"changing", json_boolean(gaps & UCP_SURVEY_CHANGED)}, {"workers", workers});

    record_t record;
    json_t *worker = NULL;
    uint64_t id = 0;
    for (size_t at = 0; next_record(survey, &at, &record);) {
        if (record.type == UCP_SURVEY_WORKER) {
            id = record.worker.id;
            json_array_append_new(workers, worker = worker_report(builder, &record.worker));
            json_object_set(builder->objects, name_of(id, 0).text, worker);
            json_object_set(builder->owners, text_of(worker, "id"), process);
        } else if (record.type == UCP_SURVEY_ITEM) {
            add_item(builder, &record.item);
        } else if (worker && record.peer.id && !find(builder->objects, id, record.peer.id)) {
            double then = number_of(find(builder->earlier, id, 0), "time");
            json_t *peer =
                peer_report(&record.peer, find(builder->earlier, id, record.peer.id),
                            then ? ((double)survey->header.time - then) / UCS_SECOND : 0);
            json_array_append_new(json_object_get(worker, "peers"), peer);
            json_object_set(builder->objects, name_of(id, record.peer.id).text, peer);
            count_up(worker, "unexpected", record.peer.deferred);
        }
    }
    return process;
}

/* Says which local process each of a list's peers is. */
static void name_peers(const json_t *list, const char *key, const json_t *owners)
{
    array_for_each (entry, list) {
        const json_t *process = json_object_get(owners, text_of(entry, key));
        json_object_set(entry, "peer_pid", json_object_get(process, "pid"));
        json_object_set(entry, "peer_rank", json_object_get(process, "rank"));
    }
}

typedef struct {
    json_t *item;
    double age;
    size_t place;
} aged_t;

static int oldest_first(const void *left, const void *right)
{
    const aged_t *one = left, *other = right;
    if (one->age != other->age)
        return one->age > other->age ? -1 : 1;
    return one->place < other->place ? -1 : 1;
}

static void sort_by_age(json_t *list)
{
    size_t count = json_array_size(list);
    aged_t *sorted = calloc(count + 1, sizeof(*sorted));
    if (!sorted)
        return;
    array_for_each (item, list)
        sorted[item_index] =
            (aged_t){json_incref(item), number_of(item, "age_seconds"), item_index};
    qsort(sorted, count, sizeof(*sorted), oldest_first);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(list, i, sorted[i].item);
    free(sorted);
}

static void finish_worker(json_t *worker, const json_t *owners)
{
    json_t *requests = json_object_get(worker, "requests");
    json_t *messages = json_object_get(worker, "messages");
    name_peers(json_object_get(worker, "peers"), "id", owners);
    name_peers(requests, "peer", owners);
    name_peers(messages, "peer", owners);
    sort_by_age(requests);
    sort_by_age(messages);
    explain_tags(requests, messages, strtoull(text_of(worker, "tag_sender_mask"), NULL, 16));
}

json_t *live_report(const surveys_t *earlier, const surveys_t *now, bool with_requests)
{
    json_auto_t *counters = index_counters(earlier);
    json_auto_t *objects = json_object();
    json_auto_t *owners = json_object();
    const builder_t builder = {counters, objects, owners, with_requests};
    json_t *processes = json_array();
    for (size_t i = 0; i < now->count; i++)
        json_array_append_new(processes, process_report(&builder, &now->each[i]));
    array_for_each (process, processes)
        array_for_each (worker, json_object_get(process, "workers"))
            finish_worker(worker, owners);
    return processes;
}
