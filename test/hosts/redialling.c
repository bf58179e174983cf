/* Handshakes that cross, and handshakes that are cut short. */
#include "cables.h"

#include "uct/wireup/handshake.h"

static mix_t mix;

static const uct_handshake_kind_t steps[] = {UCT_HANDSHAKE_HELLO, UCT_HANDSHAKE_CHALLENGE,
                                             UCT_HANDSHAKE_REQUEST, UCT_HANDSHAKE_WELCOME};

/* Rules for the first handshake message of a kind. The second silences its connection for good. */
#define RESET_FIRST   "numgen inc mod 1000000 0 counter reject with tcp reset"
#define SILENCE_FIRST "numgen inc mod 1000000 0 counter ct mark set 1 drop"

/* Applies a rule to the messages of a kind that pass this rank, either way. */
static void set_trap(uct_handshake_kind_t kind, const char *rule)
{
    SHELL_OR_SKIP(
        NO_NFTABLES,
        "nft 'table ip trap {"
        " chain both { ct mark 1 drop; meta l4proto tcp @ih,0,16 0x8957 @ih,%zu,8 %d %s; };"
        " chain in { type filter hook input priority 0; jump both; };"
        " chain out { type filter hook output priority 0; jump both; }; }'",
        8 * offsetof(uct_handshake_msg_t, kind), kind, rule);
}

static bool has_sprung(void)
{
    return system("nft list table ip trap | grep -q 'counter packets [1-9]'") == 0;
}

static void clear_trap(void)
{
    SHELL("nft delete table ip trap");
}

/* The cables take turns going silent, and each time the first handshake meets the rule. */
static void cut_each_step(const char *rule)
{
    build_two_cables();
    start_mix(&mix, SHORT);
    for (unsigned i = 0; i < COUNT_OF(steps); i++) {
        if (me.rank == 0) {
            set_trap(steps[i], rule);
            break_cable(i % 2, FAULT_SILENT);
        }
        DOZING_BARRIER();
        MIX_UNTIL(&mix, has_sprung());
        mix_round(&mix, true);
        if (me.rank == 0) {
            mend_cable(i % 2, FAULT_SILENT);
            clear_trap();
        }
    }
    mix_close(&mix);
}

TEST(redialling, a_reset_at_any_step_of_the_handshake_is_outlasted, HEALING)
{
    cut_each_step(RESET_FIRST);
}

TEST(redialling, silence_from_any_step_of_the_handshake_is_outlasted, HEALING)
{
    cut_each_step(SILENCE_FIRST);
}

TEST(redialling, a_first_handshake_that_is_reset_at_any_step_is_made_again, HEALING,
     .env = "WEFT_CONNECT_TIMEOUT=1s UCX_KEEPALIVE_INTERVAL=1s")
{
    build_two_hosts();
    for (unsigned i = 0; i < COUNT_OF(steps); i++) {
        start_worker();
        if (me.rank == 0) {
            set_trap(steps[i], RESET_FIRST);
            use_as_peer(new_endpoint(1));
            SEND(SMALL, 1);
            CHECK(has_sprung());
            clear_trap();
        } else {
            DOZE_UNTIL(has_arrived(1));
            RECEIVE(SMALL, 1);
            use_as_peer(new_endpoint(0));
        }
        ROUND_TRIP(SMALL);
        CHECK_EQ(me.error.calls, 0);
        leave_together();
    }
}

/* Each side's request is held back until the other has made one too. */
TEST(redialling, requests_that_cross_leave_one_lane, HEALING)
{
    build_two_cables();
    start_mix(&mix, SHORT);
    BARRIER();
    int descriptors = open_descriptors();
    set_trap(UCT_HANDSHAKE_REQUEST, "iifname eth1 counter drop");
    if (me.rank == 0) {
        break_cable(0, FAULT_SILENT);
    }
    DOZING_BARRIER();
    void *send = post_send(buffer_filled(SHORT, 9), SHORT, 9);
    DOZE_UNTIL(has_sprung());
    DOZING_BARRIER();
    clear_trap();
    RECEIVE(SHORT, 9);
    AWAIT(send);
    mix_round(&mix, true);
    DOZE_UNTIL(open_descriptors() <= descriptors);
    mix_close(&mix);
}

TEST(redialling, both_sides_hear_of_one_reset_after_another, HEALING)
{
    build_two_hosts();
    start_mix(&mix, SHORT);
    BARRIER();
    int descriptors = open_descriptors();
    mix_through_resets(&mix, is_full_run() ? 1000 : 40);
    DOZE_UNTIL(open_descriptors() <= descriptors);
    mix_close(&mix);
}
