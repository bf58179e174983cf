/* Tagged messages: a receive takes the message with its tag, whatever the order of sending. */
#include "pair.h"

enum {
    TAG_GREETING = 1,
    TAG_FAREWELL = 2
};

static void send_both(const pair_t *pair)
{
    static const char greeting[] = "hello", farewell[] = "goodbye";

    /* A send may wait for its receive, so start both before waiting for either. */
    void *first = ucp_tag_send_nbx(pair->ep, farewell, sizeof(farewell), TAG_FAREWELL, &plain);
    void *second = ucp_tag_send_nbx(pair->ep, greeting, sizeof(greeting), TAG_GREETING, &plain);
    check(wait_for(pair->worker, first), "send");
    check(wait_for(pair->worker, second), "send");
}

static void receive(const pair_t *pair, ucp_tag_t tag)
{
    const ucp_tag_t every_bit = UINT64_MAX;
    char text[64] = "";
    void *request = ucp_tag_recv_nbx(pair->worker, text, sizeof(text) - 1, tag, every_bit, &plain);
    check(wait_for(pair->worker, request), "receive");
    printf("tag %d: %s\n", (int)tag, text);
}

int main(void)
{
    pair_t pair = pair_start(UCP_FEATURE_TAG);
    if (pair.rank == 1) {
        send_both(&pair);
    } else {
        receive(&pair, TAG_GREETING);
        receive(&pair, TAG_FAREWELL);
    }
    return pair_finish(&pair);
}
