/* Reading records from the buffers that their messages landed in. */
#include "uct/ib/path.h"

#include <endian.h>
#include <stdlib.h>

/* Hands up the record that these bytes begin. Returns false if its header is not all there. */
UCS_HOT_INLINE bool begin_record(uct_link_t *link, const char *bytes, size_t length)
{
    ib_frame_t frame;
    memcpy(&frame, bytes, sizeof(frame));
    size_t prefix = sizeof(frame) + frame.header_length;
    if (unlikely(length < sizeof(frame) || frame.header_length > UCT_HEADER_MAX)) {
        uct_link_violation(link, "a malformed frame");
        return true;
    }
    if (unlikely(length < prefix))
        return false;

    uct_arrival_t record = {bytes + sizeof(frame), frame.header_length, bytes + prefix,
                            frame.body_length};
    if (likely(length - prefix >= record.body_length)) {
        uct_link_deliver(link, frame.id, &record);
    } else {
        uct_link_begin(link, frame.id, &record);
        uct_link_continue(link, record.body, length - prefix);
    }
    return true;
}

static UCS_OUT_OF_LINE void collect_header(ib_link_t *link, const char *bytes, size_t length)
{
    char *longer = realloc(link->partial, link->partial_length + length);
    if (!longer) {
        ib_link_fail(link, UCS_ERR_NO_MEMORY, "this process is out of memory");
        uct_link_break(&link->link, UCS_ERR_NO_MEMORY); /* what follows has a gap before it */
        return;
    }
    memcpy(longer + link->partial_length, bytes, length);
    link->partial = longer;
    link->partial_length += length;
    if (begin_record(&link->link, link->partial, link->partial_length)) {
        free(link->partial);
        link->partial = NULL;
        link->partial_length = 0;
    }
}

UCS_HOT_INLINE void take_message(ib_link_t *link, uint32_t immediate, const char *bytes,
                                 size_t length)
{
    if (++link->owed == link->window / 2)
        ib_backlog(&link->link);
    if (unlikely(immediate & IB_MARK_PATH))
        ib_paths_hear(link, bytes, length);
    else if (link->link.rx_remaining)
        uct_link_continue(&link->link, bytes, length);
    else if (unlikely(link->partial) || unlikely(!begin_record(&link->link, bytes, length)))
        collect_header(link, bytes, length);
}

UCS_HOT_INLINE void take_immediate(ib_link_t *link, uint32_t immediate)
{
    if (unlikely(!link->credits) && ib_has_output(link))
        ib_backlog(&link->link);
    link->credits += immediate & IB_CREDIT_MASK;
    link->peer_window = ucs_max(link->peer_window, link->credits);
    link->urge.paged &= !(immediate & IB_CREDIT_MASK);
    if (unlikely(link->state == IB_LINK_TRYING))
        ib_link_prove(link);
    if (unlikely(immediate & IB_MARK_WORK))
        ib_owe_answer(link);
    if (unlikely(immediate & IB_MARK_FAREWELL))
        ib_link_fail(link, UCS_ERR_CONNECTION_RESET, NULL);
}

void ib_received(ib_rail_t *rail, ib_link_t *link, const struct ibv_wc *completion)
{
    ib_inbox_t *inbox = link ? link->inbox : &rail->inbox;
    size_t index = completion->wr_id / IB_WORK_KINDS;
    if (link && unlikely(completion->status != IBV_WC_SUCCESS))
        ib_work_failed(link, completion);
    bool live = link && link->link.status == UCS_OK && completion->status == IBV_WC_SUCCESS;
    if (likely(live)) {
        uint32_t immediate = be32toh(completion->imm_data);
        take_immediate(link, immediate);
        if (likely(completion->byte_len))
            take_message(link, immediate, inbox->slab.bytes + index * inbox->slab.segment,
                         completion->byte_len);
    } else if (!inbox->srq) {
        return;
    }

    inbox->spent[inbox->spent_count++] = index;
    int error = inbox->spent_count == inbox->batch ? ib_inbox_refill(inbox) : 0;
    if (unlikely(error) && live)
        ib_link_fail(link, UCS_ERR_UNREACHABLE, ib_errno_text(error));
}
