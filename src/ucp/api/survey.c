/* Surveying workers as a debugger would, with no lock and no help from the application. So it may
 * be stuck anywhere, and its calls pay nothing.
 *
 * Anything may be changed or freed meanwhile. Therefore no pointer is followed here: the kernel
 * copies each object, and each list node must point back to the last. A worker that stands still is
 * seen exactly. In the names below, `at` is an object's address, and the object itself a copy. */
#include "ucp/api/survey.h"

#include "ucp/am/am.h"
#include "ucp/core/cancel.h"
#include "ucp/core/fork.h"
#include "ucp/stream/stream.h"
#include "ucp/tag/tag.h"
#include "ucp/transfer/transfer.h"
#include "ucs/text.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct {
    int file, pipe[2];
    size_t size;
    ucp_survey_header_t header;
    unsigned reads;

    const ucp_worker_t *worker_at;
    ucp_worker_t worker;
    uint64_t peer;
} survey_t;

/* Reading. */

/* A pipe serves where a sandbox denies process_vm_readv(). Sanitizers would check a write(). */
static bool copy(survey_t *survey, void *to, const void *at, size_t size)
{
    if (!at)
        return false;
    if (++survey->reads > UCP_SURVEY_READS_MAX) {
        survey->header.gaps |= UCP_SURVEY_CUT;
        return false;
    }
    for (size_t done = 0; done < size; done += PIPE_BUF) {
        ssize_t piece = ucs_min(size - done, PIPE_BUF);
        bool whole = syscall(SYS_write, survey->pipe[1], (const char *)at + done, piece) == piece;
        if (read(survey->pipe[0], (char *)to + done, piece) != piece || !whole) {
            survey->header.gaps |= UCP_SURVEY_CHANGED;
            return false;
        }
    }
    return true;
}

#define COPY(survey, object, at) copy(survey, &(object), at, sizeof(object))

typedef struct {
    const ucs_list_t *head, *last, *next;
    unsigned count;
} cursor_t;

/* Starts at a list's head, which is a member of an object. */
#define CURSOR(object, at, member)                                                                 \
    ((cursor_t){&(at)->member, &(at)->member, (object).member.next, 0})

/* Copies the next element, and returns its address, or null at the end. */
static const void *step(survey_t *survey, cursor_t *cursor, void *element, size_t size,
                        size_t offset)
{
    if (cursor->next == cursor->head || survey->header.gaps & UCP_SURVEY_FULL)
        return NULL;
    if (++cursor->count > UCP_SURVEY_LIST_MAX) {
        survey->header.gaps |= UCP_SURVEY_CUT;
        return NULL;
    }
    const char *at = (const char *)cursor->next - offset;
    if (!copy(survey, element, at, size))
        return NULL;
    const ucs_list_t *node = (const ucs_list_t *)((char *)element + offset);
    if (node->prev != cursor->last) {
        survey->header.gaps |= UCP_SURVEY_CHANGED;
        return NULL;
    }
    cursor->last = cursor->next;
    cursor->next = node->next;
    return at;
}

#define STEP(survey, cursor, element, member)                                                      \
    step(survey, &(cursor), &(element), sizeof(element), offsetof(typeof(element), member))

/* Writing. */

static void add(survey_t *survey, const void *record, size_t size)
{
    if (survey->header.length + size <= survey->size &&
        pwrite(survey->file, record, size, (off_t)survey->header.length) == (ssize_t)size)
        survey->header.length += size;
    else
        survey->header.gaps |= UCP_SURVEY_FULL;
}

static void add_item(survey_t *survey, ucp_survey_item_t item, uint32_t born)
{
    item.type = UCP_SURVEY_ITEM;
    item.worker = survey->worker.uct.identity.worker;
    item.age = ucs_max((int32_t)(ucp_ticks_at(survey->header.time) - born), 0);
    add(survey, &item, sizeof(item));
}

static void add_request(survey_t *survey, const ucp_request_t *request, ucp_wait_t wait)
{
    if (request->worker != survey->worker_at)
        return;
    ucp_survey_item_t item = {.operation = request->operation,
                              .wait = wait,
                              .memory = request->data.memory,
                              .peer = survey->peer,
                              .length = request->data.length};
    if (request->kind == UCP_REQUEST_TAG_RECEIVE) {
        bool matched = wait != UCP_WAIT_MESSAGE && wait != UCP_WAIT_GPU_STREAM;
        item.operation = UCP_OP_TAG_RECEIVE;
        item.tag = matched ? request->info.sender_tag : request->posted.tag;
        item.mask = matched ? UINT64_MAX : request->posted.mask;
    } else if (request->operation == UCP_OP_TAG_SEND) {
        item.tag = request->tag;
        item.mask = UINT64_MAX;
    } else if (request->flags & UCP_REQUEST_FLUSH && !request->operation) {
        item.operation = UCP_OP_FLUSH;
    }
    add_item(survey, item, request->born);
}

static void add_requests(survey_t *survey, cursor_t cursor, ucp_wait_t wait)
{
    for (ucp_request_t request; STEP(survey, cursor, request, node);)
        add_request(survey, &request, wait);
}

/* Tagged messages. */

/* Each slot has a ring of receives, with no head. `count` spans all of a worker's. */
static void add_mask_table(survey_t *survey, const ucp_mask_table_t *table, unsigned *count)
{
    ucs_map_slot_t slots[PIPE_BUF / sizeof(ucs_map_slot_t)];
    for (size_t slot = 0; slot < table->rings.capacity; slot++) {
        size_t size = ucs_min(sizeof(slots), (table->rings.capacity - slot) * sizeof(*slots));
        if (slot % countof(slots) == 0 && !copy(survey, slots, table->rings.slots + slot, size))
            return;
        const ucp_request_t *oldest = slots[slot % countof(slots)].value;
        ucp_request_t request;
        if (!COPY(survey, request, oldest))
            continue;
        cursor_t ring = CURSOR(request, oldest, node);
        ring.count = *count + 1;
        do {
            request.posted.mask = table->mask;
            add_request(survey, &request, UCP_WAIT_MESSAGE);
        } while (STEP(survey, ring, request, node));
        if ((*count = ring.count) >= UCP_SURVEY_LIST_MAX) {
            survey->header.gaps |= UCP_SURVEY_CUT;
            return;
        }
    }
}

static void add_messages(survey_t *survey, cursor_t cursor)
{
    ucp_message_t message;
    for (const ucp_message_t *at; (at = STEP(survey, cursor, message, node));) {
        uint64_t length = message.eager_length;
        if (ucp_message_is_rndv(&message) && !COPY(survey, length, at->payload))
            return;
        add_item(survey,
                 (ucp_survey_item_t){.operation = UCP_OP_MESSAGE,
                                     .wait = UCP_WAIT_RECEIVE,
                                     .peer = message.sender,
                                     .tag = message.tag,
                                     .mask = UINT64_MAX,
                                     .length = length},
                 message.born);
    }
}

static void add_tagged(survey_t *survey, const ucp_tag_worker_t *at)
{
    ucp_tag_worker_t tag;
    if (!COPY(survey, tag, at))
        return;
    ucp_mask_table_t table;
    unsigned count = 0;
    for (cursor_t each = CURSOR(tag, at, matcher.tables);
         count < UCP_SURVEY_LIST_MAX && STEP(survey, each, table, node);)
        add_mask_table(survey, &table, &count);
    add_requests(survey, CURSOR(tag, at, matcher.fresh), UCP_WAIT_MESSAGE);
    add_messages(survey, CURSOR(tag, at, matcher.unexpected));

    ucp_stream_wait_t wait;
    for (cursor_t each = CURSOR(tag, at, deferred_receives); STEP(survey, each, wait, node);) {
        ucp_request_t request;
        if (!COPY(survey, request, wait.request))
            continue;
        request.posted = (ucp_posted_t){.tag = wait.tag, .mask = wait.mask};
        add_request(survey, &request, UCP_WAIT_GPU_STREAM);
    }
}

/* Endpoints and peers. */

static ucp_wait_t wait_of_started(const ucp_request_t *request)
{
    if (request->flags & UCP_REQUEST_FLUSH)
        return request->flags & UCP_REQUEST_FLUSH_DUE ? UCP_WAIT_EARLIER : UCP_WAIT_ACK;
    if (!request->operation)
        return UCP_WAIT_GPU_STREAM; /* the gate before a send */
    if (request->rts)
        return UCP_WAIT_MATCH;
    if (ucp_request_awaits_credit(request))
        return UCP_WAIT_CREDIT;
    return ucp_eager_is_queued(request) ? UCP_WAIT_ROOM : UCP_WAIT_TRANSFER;
}

static void add_stream(survey_t *survey, const ucp_stream_t *at)
{
    ucp_stream_t stream;
    if (!COPY(survey, stream, at))
        return;
    add_requests(survey, CURSOR(stream, at, receives), UCP_WAIT_MESSAGE);
    if (stream.available)
        add_item(survey,
                 (ucp_survey_item_t){.operation = UCP_OP_STREAM_DATA,
                                     .wait = UCP_WAIT_RECEIVE,
                                     .peer = survey->peer,
                                     .length = stream.available},
                 ucp_ticks_at(survey->header.time));
}

static void add_endpoints(survey_t *survey, cursor_t cursor)
{
    ucp_ep_t ep;
    for (const ucp_ep_t *at; (at = STEP(survey, cursor, ep, peer_node));) {
        ucp_request_t request;
        cursor_t queues[] = {CURSOR(ep, at, unmatched), CURSOR(ep, at, sending)};
        for (size_t i = 0; i < countof(queues); i++)
            while (STEP(survey, queues[i], request, node))
                add_request(survey, &request, wait_of_started(&request));
        add_requests(survey, CURSOR(ep, at, held),
                     ep.barrier ? UCP_WAIT_EARLIER : UCP_WAIT_CONNECTION);
        if (COPY(survey, request, ep.closer)) {
            request.operation = UCP_OP_CLOSE;
            add_request(survey, &request, UCP_WAIT_EARLIER);
        }
        add_stream(survey, ep.stream);
    }
}

/* Receives that are matched, and sends that have outlived their endpoints, are in no queue. */
static void add_transfers(survey_t *survey, const ucp_peer_t *peer)
{
    ucp_request_t request;
    if (peer->inbound.finish == ucp_tag_received_in_place &&
        COPY(survey, request, peer->inbound.target))
        add_request(survey, &request, UCP_WAIT_TRANSFER);

    ucp_transfer_peer_t bulk;
    if (!COPY(survey, bulk, peer->bulk))
        return;
    ucp_transfer_t transfer;
    for (cursor_t each = CURSOR(bulk, peer->bulk, transfers);
         STEP(survey, each, transfer, peer_node);)
        if (COPY(survey, request, transfer.request) && !request.ep &&
            !(request.flags & UCP_REQUEST_INTERNAL))
            add_request(survey, &request,
                        transfer.sending && request.rts ? UCP_WAIT_MATCH : UCP_WAIT_TRANSFER);
}

static void add_items(survey_t *survey)
{
    const ucp_worker_t *at = survey->worker_at, *worker = &survey->worker;
    survey->peer = 0;
    add_tagged(survey, worker->tag);
    add_requests(survey, CURSOR(*worker, at, completed), UCP_WAIT_CALLBACK);
    ucp_peer_t peer;
    const ucp_peer_t *peer_at;
    for (cursor_t each = CURSOR(*worker, at, all_peers);
         (peer_at = STEP(survey, each, peer, counts.node));) {
        survey->peer = peer.id;
        add_endpoints(survey, CURSOR(peer, peer_at, eps));
        add_transfers(survey, &peer);
    }
    survey->peer = 0;
    add_endpoints(survey, CURSOR(*worker, at, loose_eps));
}

static void add_peer(survey_t *survey, const ucp_peer_t *peer)
{
    if (peer->transport >= uct_transport_count)
        return;
    const ucp_peer_counts_t *counts = &peer->counts;
    ucp_traffic_t sent = ucp_traffic_of(peer);
    ucp_survey_peer_t record = {.type = UCP_SURVEY_PEER,
                                .connected = peer->link != NULL,
                                .healing = counts->healing,
                                .failed = peer->status != UCS_OK,
                                .id = peer->id,
                                .messages = sent.messages,
                                .bytes = sent.bytes,
                                .healed = counts->healed};
    memcpy(record.slow, counts->slow, sizeof(record.slow));
    ucp_am_peer_t am;
    if (COPY(survey, am, peer->am))
        record.deferred = am.deferred;

    uct_link_t link;
    ucs_append(record.path, sizeof(record.path), "%s", uct_transports[peer->transport]->name);
    if (COPY(survey, link, peer->link) && link.peer.worker == peer->id && link.device[0])
        ucs_append(record.path, sizeof(record.path), "/%.*s", UCT_DEVICE_NAME_MAX, link.device);
    for (unsigned id = 0; id < uct_transport_count; id++)
        if (counts->copiers & UCS_BIT(id))
            ucs_append(record.path, sizeof(record.path), "+%s", uct_transports[id]->name);
    add(survey, &record, sizeof(record));
}

static void add_worker(survey_t *survey)
{
    const ucp_worker_t *worker = &survey->worker;
    bool counts_depth = !(ucp_worker_guards(worker) & UCP_GUARD_LOCK);
    ucp_survey_worker_t record = {.type = UCP_SURVEY_WORKER,
                                  .in_call = (worker->dispatching && !worker->uct.in_background) ||
                                             (counts_depth && worker->depth),
                                  .in_callback = worker->calling_back,
                                  .armed = worker->uct.armed,
                                  .polls = worker->polls,
                                  .id = worker->uct.identity.worker,
                                  .stored = worker->budget.stored,
                                  .budget = worker->budget.limit};
    memcpy(record.name, worker->name, sizeof(record.name));
    COPY(survey, record.tag_sender_mask, &worker->context->tag_sender_mask);
    add(survey, &record, sizeof(record));

    ucp_peer_t peer;
    for (cursor_t each = CURSOR(*worker, survey->worker_at, all_peers);
         STEP(survey, each, peer, counts.node);)
        add_peer(survey, &peer);
}

static void for_each_worker(survey_t *survey, void (*visit)(survey_t *))
{
    const ucs_list_t *at = ucp_fork_workers();
    ucs_list_t head;
    if (!COPY(survey, head, at))
        return;
    for (cursor_t each = {at, at, head.next, 0};
         (survey->worker_at = STEP(survey, each, survey->worker, process_node));)
        visit(survey);
}

void ucp_survey_write(int file, size_t size)
{
    survey_t survey = {.file = file,
                       .size = size,
                       .header = {UCP_SURVEY_VERSION, 0, sizeof(survey.header), ucs_now()}};
    if (pipe2(survey.pipe, O_CLOEXEC | O_NONBLOCK))
        return;
    for (size_t i = 0; i < countof(survey.pipe); i++)
        survey.pipe[i] = ucs_fd_track(survey.pipe[i]);
    if (survey.pipe[0] >= 0 && survey.pipe[1] >= 0) {
        for_each_worker(&survey, add_worker);
        for_each_worker(&survey, add_items);
        (void)!pwrite(file, &survey.header, sizeof(survey.header), 0);
    }
    for (size_t i = 0; i < countof(survey.pipe); i++)
        ucs_fd_close(&survey.pipe[i]);
}
