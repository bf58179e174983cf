#include "ucp/core/explain.h"

#include "ucp/core/peer.h"
#include "ucp/core/plan.h"
#include "ucs/sys/fd.h"
#include "ucs/text.h"
#include "uct/wireup/wireup.h"

#include <inttypes.h>

enum {
    NO_LINK = -1,
    TABLES_REMEMBERED = 16
};

/* What there is to explain. */
typedef struct {
    uct_worker_t *worker;
    const uct_identity_t *peer;
    const uct_address_t *address; /* null where we no longer have it, or never had */
    int link;
    ucp_paths_t paths;
} subject_t;

static const char *name_of(int id)
{
    return id < 0 ? NULL : uct_transports[id]->name;
}

/* Rows */

static int stager_of(const subject_t *subject, ucs_memory_type_t type)
{
    uct_reason_t why;
    return type == UCS_MEMORY_TYPE_HOST ? -1
                                        : uct_context_stager(subject->worker->context, type, why);
}

static bool can_hold(const subject_t *subject, uct_transport_set_t side, ucs_memory_type_t type)
{
    int stager = stager_of(subject, type);
    return type == UCS_MEMORY_TYPE_HOST || (stager >= 0 && side & UCS_BIT(stager));
}

/* Adds the row that follows `row`, unless it would be empty. */
static void add_row(ucp_explanation_t *explanation, ucp_row_t *row, const char *protocol,
                    size_t below)
{
    if (row->first >= below)
        return;
    row->protocol = protocol;
    row->last = below == SIZE_MAX ? SIZE_MAX : below - 1;
    explanation->rows[explanation->row_count++] = *row;
    row->first = below;
}

/* Left to itself, each message chooses who copies, so the table cannot say. */
static const char *protocol_of(const ucp_facts_t *facts)
{
    ucp_plan_t plan = ucp_plan(facts, UCP_TIER_DIRECT);
    if (plan.tier != UCP_TIER_DIRECT)
        return plan.tier == UCP_TIER_STAGED ? "rndv_relay" : "rndv_copy";
    if (facts->scheme == UCS_RNDV_AUTO)
        return "rndv_direct";
    return plan.sender ? "rndv_put" : "rndv_get";
}

static void add_rows(const subject_t *subject, ucs_memory_type_t from, ucs_memory_type_t to,
                     ucp_explanation_t *explanation)
{
    const ucs_settings_t *settings = &subject->worker->context->settings;
    const ucp_paths_t *paths = &subject->paths;
    bool from_device = from != UCS_MEMORY_TYPE_HOST, to_device = to != UCS_MEMORY_TYPE_HOST;
    ucp_row_t row = {.from = from,
                     .to = to,
                     .transport = name_of(subject->link),
                     .stager = name_of(stager_of(subject, from_device ? from : to))};
    /* The first rendezvous from host to device memory ends in ucp_paths_doubt_direct(). */
    bool doubted = !from_device && to_device;
    add_row(explanation, &row, "eager", doubted ? paths->small_below : paths->eager_below[from]);

    int copier = ucp_paths_rndv_direct(paths, settings, from);
    bool direct = copier >= 0 && copier == ucp_paths_rndv_direct(paths, settings, to);
    ucp_facts_t facts = {.scheme = settings->rndv_scheme,
                         .from_device = from_device,
                         .to_device = to_device,
                         .has_key = direct,
                         .copier = direct ? UCT_COPIER_LOCAL : UCT_COPIER_NONE,
                         .sender_can_put = direct,
                         .stageable = true,
                         .host_buffers = uct_transports[subject->link]->shares_mappings};
    if (direct) {
        row.transport = name_of(copier);
        row.stager = NULL;
    }
    const char *shorter = protocol_of(&facts);
    facts.length = ucp_plan_staged_from(facts.scheme);
    const char *longer = protocol_of(&facts);
    if (strcmp(shorter, longer) != 0)
        add_row(explanation, &row, shorter, facts.length);
    add_row(explanation, &row, longer, SIZE_MAX);
}

/* Rulings */

/* What a transport does for this peer, or null. */
static const char *duty_of(const subject_t *subject, uct_transport_id_t id)
{
    const ucs_settings_t *settings = &subject->worker->context->settings;
    bool copies = false, stages = false;
    if (subject->link == NO_LINK)
        return NULL;
    for (unsigned type = 0; type < UCP_MEMORY_TYPES; type++) {
        copies |= ucp_paths_rndv_direct(&subject->paths, settings, type) == id;
        stages |= stager_of(subject, type) == id;
    }
    if (id != subject->link)
        return copies ? "copies directly" : stages ? "stages device memory" : NULL;
    const uct_iface_t *iface = subject->worker->ifaces[id];
    if (copies && settings->rndv_scheme == UCS_RNDV_AUTO && iface && iface->ops.lane.rivals_copier)
        return "carries the link, and copies directly unless the host refuses, or a ring copy "
               "(rndv_fed) is faster";
    if (copies)
        return "carries the link, and copies directly unless the host refuses";
    if (!uct_transports[id]->direct_types)
        return "carries the link";
    return settings->rndv_scheme == UCS_RNDV_COPY
               ? "carries the link; UCX_RNDV_SCHEME turns its direct copies off"
               : "carries the link; UCX_TLS turns its direct copies off";
}

static void find_reason_against(const subject_t *subject, uct_transport_id_t id, uct_reason_t why)
{
    const uct_transport_t *transport = uct_transports[id];
    const uct_context_t *context = subject->worker->context;
    bool usable_stager = transport->staging_types && context->usable & UCS_BIT(id);
    if (!usable_stager && uct_rules_out(subject->worker, subject->peer, subject->address, id, why))
        return;

    const char *link = name_of(subject->link);
    if (!link)
        snprintf(why, UCT_REASON_MAX, "it needs a link, and there is none");
    else if (!transport->links && context->settings.rndv_scheme == UCS_RNDV_COPY)
        snprintf(why, UCT_REASON_MAX, "UCX_RNDV_SCHEME turns direct copies off");
    else if (!transport->links)
        snprintf(why, UCT_REASON_MAX, "another transport copies that memory faster");
    else if (transport->latency_ns >= uct_transports[subject->link]->latency_ns)
        snprintf(why, UCT_REASON_MAX, "%s is quicker", link);
    else
        snprintf(why, UCT_REASON_MAX,
                 "the link came up over %s instead; UCX_LOG_LEVEL=diag on the side that connected "
                 "says why",
                 link);
}

static void explain(const subject_t *subject, ucp_explanation_t *explanation)
{
    memset(explanation, 0, sizeof(*explanation)); /* padding too: it is checksummed */
    explanation->link = name_of(subject->link);
    for (unsigned from = 0; from < UCP_MEMORY_TYPES && explanation->link; from++)
        for (unsigned to = 0; to < UCP_MEMORY_TYPES; to++)
            if (can_hold(subject, subject->worker->context->usable, from) &&
                can_hold(subject, subject->peer->transports, to))
                add_rows(subject, from, to, explanation);

    for (unsigned id = 0; id < uct_transport_count; id++) {
        ucp_ruling_t *ruling = &explanation->rulings[explanation->ruling_count++];
        const char *duty = duty_of(subject, id);
        ruling->transport = uct_transports[id]->name;
        ruling->used = duty;
        if (duty)
            snprintf(ruling->reason, sizeof(ruling->reason), "%s", duty);
        else
            find_reason_against(subject, id, ruling->reason);
    }
}

bool ucp_peer_paths(const ucp_peer_t *peer, ucp_paths_t *paths)
{
    if (peer && peer->link)
        *paths = peer->paths;
    else if (peer && peer->address)
        *paths = ucp_paths_choose(&peer->worker->uct, peer->transport, &peer->address->identity);
    return peer && (peer->link || peer->address);
}

bool ucp_explain_peer(const ucp_peer_t *peer, ucp_explanation_t *explanation)
{
    subject_t subject;
    if (!ucp_peer_paths(peer, &subject.paths))
        return false;
    subject.worker = &peer->worker->uct;
    subject.peer = peer->link ? &peer->link->peer : &peer->address->identity;
    subject.address = peer->address;
    subject.link = peer->transport;
    explain(&subject, explanation);
    return true;
}

void ucp_explain_distance(ucp_worker_t *worker, uct_distance_t distance,
                          ucp_explanation_t *explanation)
{
    uint8_t bytes[UCT_ADDRESS_MAX];
    uct_address_t *address = (uct_address_t *)bytes;
    ucp_worker_enter(worker);
    uct_address_imagine(&worker->uct, distance, address);
    subject_t subject = {
        .worker = &worker->uct, .peer = &address->identity, .address = address, .link = NO_LINK};

    /* uct_reach() would log an error if there is no way. */
    uct_reason_t why;
    bool any_way = false;
    for (unsigned id = 0; id < uct_transport_count; id++)
        any_way |= uct_transports[id]->links &&
                   !uct_rules_out(subject.worker, subject.peer, address, id, why);
    uct_transport_id_t link;
    if (any_way && uct_reach(subject.worker, address, NULL, &link) == UCS_OK) {
        subject.link = link;
        subject.paths = ucp_paths_choose(subject.worker, link, subject.peer);
    }
    explain(&subject, explanation);
    ucp_worker_leave(worker);
}

/* Printing */

static void put_line(const char *margin, const char *line, FILE *stream)
{
    if (stream)
        fprintf(stream, "%s%s\n", margin, line);
    else
        ucs_log_line(UCS_LOG_LEVEL_PRINT, "%s%s", margin, line);
}

void ucp_explanation_print(const ucp_explanation_t *explanation, const char *margin, FILE *stream)
{
#define COLUMNS "%-13s %-13s %-15s %-12s %s"
    char line[2 * UCT_REASON_MAX];
    snprintf(line, sizeof(line), COLUMNS, "From", "To", "Bytes", "Protocol", "Transport");
    if (explanation->row_count)
        put_line(margin, line, stream);
    for (unsigned i = 0; i < explanation->row_count; i++) {
        const ucp_row_t *row = &explanation->rows[i];
        char first[UCS_QUANTITY_TEXT_MAX], last[UCS_QUANTITY_TEXT_MAX];
        char range[2 * UCS_QUANTITY_TEXT_MAX + 2];
        snprintf(range, sizeof(range), "%s..%s", ucs_size_string(row->first, first),
                 ucs_size_string(row->last, last));
        snprintf(line, sizeof(line), COLUMNS "%s%s", ucs_memory_type_names[row->from],
                 ucs_memory_type_names[row->to], range, row->protocol, row->transport,
                 row->stager ? ", staged by " : "", row->stager ?: "");
        put_line(margin, line, stream);
    }
#undef COLUMNS
    for (unsigned i = 0; i < explanation->ruling_count; i++) {
        const ucp_ruling_t *ruling = &explanation->rulings[i];
        snprintf(line, sizeof(line), "%-10s %s%s", ruling->transport,
                 ruling->used ? "" : "not used: ", ruling->reason);
        put_line(margin, line, stream);
    }
}

/* A job has thousands of peers, but few kinds. Returns whether this process has logged the table,
 * and the number by which it goes. */
static bool logged_before(const ucp_explanation_t *explanation, unsigned *number)
{
    static _Atomic uint64_t logged[TABLES_REMEMBERED];
    uint64_t sum = (ucs_checksum(explanation, sizeof(*explanation)) + ucs_fork_generation()) ?: 1;
    for (*number = 1; *number <= TABLES_REMEMBERED; ++*number) {
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&logged[*number - 1], &found, sum) || found == sum)
            return found;
    }
    return false;
}

/* Such as ", cuda memory over cuda_ipc", for what does not go by the link's transport. */
static void name_bypasses(const ucp_peer_t *peer, char *text, size_t size)
{
    for (unsigned type = 0; type < UCP_MEMORY_TYPES; type++) {
        int direct = ucp_paths_rndv_direct(&peer->paths, ucp_worker_settings(peer->worker), type);
        if (direct >= 0 && direct != peer->transport)
            ucs_append(text, size, ", %s memory over %s", ucs_memory_type_names[type],
                       uct_transports[direct]->name);
    }
}

void ucp_explain_link(const ucp_peer_t *peer)
{
    bool in_full = ucp_worker_settings(peer->worker)->proto_info;
    if (!in_full && !ucs_log_enabled(UCS_LOG_LEVEL_INFO))
        return;

    ucp_explanation_t explanation;
    unsigned number = 0;
    bool with_table =
        in_full && ucp_explain_peer(peer, &explanation) && !logged_before(&explanation, &number);
    char bypasses[128] = "", table[24] = "";
    name_bypasses(peer, bypasses, sizeof(bypasses));
    if (number)
        snprintf(table, sizeof(table), ": table %u", number);
    ucs_log_line(in_full ? UCS_LOG_LEVEL_PRINT : UCS_LOG_LEVEL_INFO,
                 "worker %s to %016" PRIx64 " on %s/%s%s%s", peer->worker->name, peer->id,
                 uct_transports[peer->transport]->name, peer->link->device, bypasses, table);
    if (with_table) {
        snprintf(table, sizeof(table), "table %u: ", number);
        ucp_explanation_print(&explanation, table, NULL);
    }
}
