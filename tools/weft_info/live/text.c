/* The report as tables. */
#include "live.h"

#include "ucs/text.h"

#include <inttypes.h>
#include <stdlib.h>

/* Returned by value, so that several can be the arguments of one call. */
typedef struct {
    char text[128];
} cell_t;

static cell_t plain(const json_t *object, const char *key)
{
    cell_t cell;
    ucs_escape(text_of(object, key), cell.text, sizeof(cell.text));
    return cell;
}

static cell_t scaled(double number, double step)
{
    const char *unit = " KMGTP";
    for (; number >= 1000 && unit[1]; unit++)
        number /= step;
    cell_t cell;
    snprintf(cell.text, sizeof(cell.text), *unit == ' ' ? "%.0f" : "%.1f%c", number, *unit);
    return cell;
}

static cell_t peer_of(const json_t *entry, const char *key)
{
    cell_t cell = {""};
    if (json_object_get(entry, "peer_rank"))
        ucs_append(cell.text, sizeof(cell), "rank %.0f, ", number_of(entry, "peer_rank"));
    if (number_of(entry, "peer_pid"))
        ucs_append(cell.text, sizeof(cell), "pid %.0f", number_of(entry, "peer_pid"));
    else
        ucs_append(cell.text, sizeof(cell), "%s", *text_of(entry, key) ? text_of(entry, key) : "-");
    return cell;
}

static void print_process(FILE *out, const json_t *process)
{
    const char *state = text_of(process, "state");
    if (number_of(process, "pid"))
        fprintf(out, "pid %.0f %s", number_of(process, "pid"), plain(process, "program").text);
    else
        fputs("a process of another PID namespace", out);
    if (json_object_get(process, "rank"))
        fprintf(out, ", rank %.0f", number_of(process, "rank"));
    if (!strcmp(state, "stopped"))
        fputs(": stopped by a signal or a debugger, so it cannot answer, and its peers wait", out);
    else if (!strcmp(state, "silent"))
        fputs(": no answer within --timeout; it may be frozen, or out of descriptors", out);
    else if (!strcmp(state, "incompatible"))
        fputs(": it runs another version of Weft, so use that version's weft_info", out);
    else if (json_is_true(json_object_get(process, "truncated")))
        fputs(": its queues are too long to read whole, so there is more than this", out);
    fputc('\n', out);
}

static void print_worker(FILE *out, const json_t *worker)
{
    fprintf(out, "  worker %s: %s; %.0f posted, %.0f unexpected\n", plain(worker, "name").text,
            text_of(worker, "state"), number_of(worker, "posted"), number_of(worker, "unexpected"));
}

static cell_t slow_paths(const json_t *peer)
{
    cell_t cell = {""};
    const char *cause;
    json_t *count;
    json_object_foreach (json_object_get(peer, "slow"), cause, count)
        if (json_number_value(count))
            ucs_append(cell.text, sizeof(cell), "%s%s %.0f", *cell.text ? ", " : "", cause,
                       json_number_value(count));
    return *cell.text ? cell : (cell_t){"-"};
}

static void print_peers(FILE *out, const json_t *process, const json_t *worker)
{
    const json_t *peers = json_object_get(worker, "peers");
    if (json_array_size(peers))
        fprintf(out, "    %-22s %-20s %8s %7s %6s %10s %6s  %s\n", "PEER", "PATH", "BYTES/S",
                "MSGS/S", "QUEUED", "UNEXPECTED", "HEALED", "SLOW");
    array_for_each (peer, peers) {
        cell_t path = plain(peer, "path");
        if (strcmp(text_of(peer, "state"), "connected") != 0)
            ucs_append(path.text, sizeof(path), " (%s)", text_of(peer, "state"));
        fprintf(out, "    %-22s %-20s %8s %7s %6.0f %10.0f %6.0f  %s\n", peer_of(peer, "id").text,
                path.text, scaled(number_of(peer, "bytes_per_second"), 1024).text,
                scaled(number_of(peer, "messages_per_second"), 1000).text,
                number_of(peer, "queued"), number_of(peer, "unexpected"), number_of(peer, "healed"),
                slow_paths(peer).text);
    }
}

static cell_t tag_of(const json_t *item)
{
    cell_t cell = {""};
    const char *field;
    json_t *value;
    json_object_foreach (json_object_get(item, "mpi"), field, value) {
        ucs_append(cell.text, sizeof(cell), "%s%s ", *cell.text ? ", " : "", field);
        ucs_append(cell.text, sizeof(cell), json_is_string(value) ? "any" : "%.0f",
                   json_number_value(value));
    }
    if (*cell.text || !*text_of(item, "tag"))
        return *cell.text ? cell : (cell_t){"-"};
    uint64_t tag = strtoull(text_of(item, "tag"), NULL, 16);
    uint64_t mask = strtoull(text_of(item, "mask"), NULL, 16);
    snprintf(cell.text, sizeof(cell),
             mask == UINT64_MAX ? "0x%" PRIx64 : "0x%" PRIx64 "/0x%" PRIx64, tag, mask);
    return cell;
}

static void print_list(FILE *out, const json_t *list)
{
    for (size_t i = 0; i < ucs_min(json_array_size(list), SHOWN_MAX); i++) {
        const json_t *item = json_array_get(list, i);
        cell_t age = {"-"};
        if (json_object_get(item, "age_seconds"))
            snprintf(age.text, sizeof(age), "%.1fs", number_of(item, "age_seconds"));
        fprintf(out, "    %-11s %-20s %-26s %9.0f %7s  %s\n", text_of(item, "operation"),
                peer_of(item, "peer").text, tag_of(item).text, number_of(item, "bytes"), age.text,
                text_of(item, "waits_for"));
        if (json_object_get(item, "hint"))
            fprintf(out, "      ^ %s\n", text_of(item, "hint"));
    }
    if (json_array_size(list) > SHOWN_MAX)
        fprintf(out, "    and %zu younger ones, which --json lists\n",
                json_array_size(list) - SHOWN_MAX);
}

static void print_items(FILE *out, const json_t *process, const json_t *worker)
{
    const json_t *requests = json_object_get(worker, "requests");
    const json_t *messages = json_object_get(worker, "messages");
    if (json_array_size(requests) || json_array_size(messages))
        fprintf(out, "    %-11s %-20s %-26s %9s %7s  %s\n", "WHAT", "PEER", "TAG", "BYTES", "AGE",
                "WAITS FOR");
    print_list(out, requests);
    print_list(out, messages);
    if (json_is_true(json_object_get(process, "changing")))
        fputs("    the process is busy, so some may be missing\n", out);
}

static void print_all(FILE *out, const json_t *processes,
                      void (*print_table)(FILE *, const json_t *, const json_t *))
{
    if (!json_array_size(processes))
        fputs("No process of this user runs Weft in this network namespace.\n", out);
    array_for_each (process, processes) {
        print_process(out, process);
        array_for_each (worker, json_object_get(process, "workers")) {
            print_worker(out, worker);
            print_table(out, process, worker);
        }
    }
}

void print_top(FILE *out, const json_t *processes)
{
    print_all(out, processes, print_peers);
}

void print_requests(FILE *out, const json_t *processes)
{
    print_all(out, processes, print_items);
}
