#include "waits.h"

#include "loop.h"
#include "network.h"

#define PING_TAG ((ucp_tag_t)3 << 32)

/* In seconds. A link is mended after the short outage if pings get through, and after the long one
 * in any case. */
#define SHORT_OUTAGE 0.3
#define LONG_OUTAGE  1.5
#define RECOVERY     0.3 /* for the mended link to be fit for use */
#define SURVEY       0.02

static ucs_status_ptr_t post_word(const bench_t *bench, const uint64_t *word)
{
    return ucp_tag_send_nbx(bench->ep, word, sizeof(*word), PING_TAG, &no_parameters);
}

static ucs_status_ptr_t expect_word(const bench_t *bench, uint64_t *word)
{
    return ucp_tag_recv_nbx(bench->worker, word, sizeof(*word), PING_TAG, FULL_MASK,
                            &no_parameters);
}

static ucs_status_ptr_t post_data(const bench_t *bench)
{
    return ucp_tag_send_nbx(bench->ep, bench->out.base, bench->job.size, DATA_TAG, &no_parameters);
}

static ucs_status_ptr_t expect_data(const bench_t *bench)
{
    return ucp_tag_recv_nbx(bench->worker, bench->in.base, bench->job.size, DATA_TAG, FULL_MASK,
                            &no_parameters);
}

/* Each answer says whether the long message is still under way. */
void ping_behind_a_send(bench_t *bench, uint64_t rounds)
{
    static const uint64_t ping = 0;
    while (another(&rounds)) {
        await_ack(bench);
        ucs_status_ptr_t data = post_data(bench);
        double longest = 0;
        for (uint64_t under_way = true; under_way;) {
            double start = now();
            ucs_status_ptr_t answer = expect_word(bench, &under_way);
            finish(bench, post_word(bench, &ping), "a send");
            finish(bench, answer, "a receive");
            double took = now() - start;
            longest = took > longest ? took : longest;
        }
        finish(bench, data, "a send");
        bench->waited += longest;
    }
}

void echo_behind_a_send(bench_t *bench, uint64_t rounds)
{
    while (another(&rounds)) {
        ucs_status_ptr_t data = expect_data(bench);
        send_ack(bench);
        for (uint64_t ping, under_way = true; under_way;) {
            finish(bench, expect_word(bench, &ping), "a receive");
            under_way = is_pending(data);
            finish(bench, post_word(bench, &under_way), "a send");
        }
        finish(bench, data, "a receive");
    }
}

typedef struct {
    unsigned link;
    fault_t fault;
    double end; /* 0 once the link is mended */
} outage_t;

static void end_outage(outage_t *outage)
{
    if (outage->end > 0)
        network_mend(outage->link, outage->fault);
    outage->end = 0;
}

/* Returns the longest time between two answers, or from `start` to the first. */
static double ping_for(bench_t *bench, double start, double seconds, outage_t *outage)
{
    double longest = 0;
    for (double last = start; last < start + seconds;) {
        ucs_status_ptr_t answer =
            ucp_tag_recv_nbx(bench->worker, NULL, 0, ACK_TAG, FULL_MASK, &no_parameters);
        ucs_status_ptr_t data = post_data(bench);
        while (outage->end > 0 && is_pending(answer)) {
            ucp_worker_progress(bench->worker);
            bench->stalled |= now() > outage->end;
            if (bench->stalled)
                end_outage(outage);
        }
        finish(bench, answer, "a receive");
        finish(bench, data, "a send");
        answer_if_asked();
        double took = now() - last;
        longest = took > longest ? took : longest;
        last += took;
    }
    return longest;
}

static unsigned link_in_use(bench_t *bench)
{
    uint64_t before[] = {network_packets_sent(0), network_packets_sent(1)};
    ping_for(bench, now(), SURVEY, &(outage_t){0});
    return network_packets_sent(1) - before[1] > network_packets_sent(0) - before[0];
}

/* The pause includes the command that breaks the link, as the fault begins at some time in it. */
void ping_through_outages(bench_t *bench, uint64_t rounds)
{
    static const uint64_t last_word = 0;
    while (another(&rounds) && !bench->stalled) {
        outage_t outage = {link_in_use(bench),
                           bench->job.test == PAUSE_DOWN ? FAULT_DOWN : FAULT_SILENT,
                           now() + LONG_OUTAGE};
        double start = now();
        network_break(outage.link, outage.fault);
        double failing = ping_for(bench, start, SHORT_OUTAGE, &outage);
        end_outage(&outage);
        double recovering = ping_for(bench, now(), RECOVERY, &outage);
        bench->waited += failing > recovering ? failing : recovering;
    }
    /* One more ping uses up the receive that the follower has posted. */
    finish(bench, post_word(bench, &last_word), "a send");
    finish(bench, post_data(bench), "a send");
    await_ack(bench);
}

void echo_through_outages(bench_t *bench, uint64_t rounds)
{
    uint64_t word;
    ucs_status_ptr_t last_word = expect_word(bench, &word);
    for (bool more = true; more; answer_if_asked()) {
        finish(bench, expect_data(bench), "a receive");
        more = is_pending(last_word);
        send_ack(bench);
    }
    finish(bench, last_word, "a receive");
}
