/* A job that has fallen to TCP is told so, once, and one that meant to use it is not. */
#include "site.h"

/* A second pair of workers must add nothing to what the first has logged. */
static void use_tcp_twice(void)
{
    for (int round = 0; round < 2; round++) {
        start_worker();
        connect_all();
        exchange(SMALL);
        CHECK_CARRIED_BY("tcp", SMALL);
        leave_together();
    }
}

static void check_one_warning(const char *cause, const char *fix)
{
    CHECK_EQ(occurrences(log_text(), "\n"), 1);
    CHECK_CONTAINS(log_text(), "warning");
    CHECK_CONTAINS(log_text(), cause);
    CHECK_CONTAINS(log_text(), fix);
}

static void build_two_containers(void)
{
    leave_network();
    leave_mounts();
    SHELL_OR_SKIP("no tmpfs can be mounted", "mount --no-mtab -t tmpfs tmpfs /dev/shm");
    lay_cable("eth0", 0, "192.0.2.1/24", 1, "192.0.2.2/24");
}

TEST(fallback, containers_on_one_host_are_told_of_the_folder, STAGED, .logs = true)
{
    build_two_containers();
    for (int round = 0; round < 2; round++) {
        start_worker();
        if (me.rank == 0) {
            use_as_peer(new_endpoint(1));
        }
        TRANSFER(SMALL, 1);
        leave_together();
    }
    if (me.rank == 0) {
        check_one_warning("/dev/shm/weft-", "the same /dev/shm");
    }
}

TEST(fallback, a_client_is_told_of_a_folder_that_the_server_does_not_share, STAGED, .logs = true,
     .env = "WEFT_SOCKET_DIR=/dev/shm")
{
    build_two_containers();
    setup.host = "192.0.2.1";
    server_t server;
    start_worker();
    start_server(&server);
    connect_through(&server);
    exchange(SMALL);
    if (me.rank == 1) {
        check_one_warning("/dev/shm/weft-", "WEFT_SOCKET_DIR");
    }
    stop_server(&server);
}

TEST(fallback, containers_of_which_either_chose_tcp_are_silent, STAGED)
{
    build_two_containers();
    if (me.rank == 0) {
        setenv("UCX_TLS", "tcp", 1);
    }
    use_tcp_twice();
    setenv("UCX_TLS", me.rank == 0 ? "all" : "^sm", 1);
    use_tcp_twice();
}

/* As in a container that sees the card in sysfs, and was not given its device. */
static void give_rank_0_an_unusable_card(void)
{
    if (me.rank == 0) {
        SHELL_OR_SKIP("no tmpfs can be mounted", "mount --no-mtab -t tmpfs tmpfs /sys/class;"
                                                 "mkdir -p /sys/class/infiniband/mlx5_0/ports/1");
    }
}

TEST(fallback, a_host_with_a_card_that_cannot_be_used_is_told_why, STAGED, .logs = true)
{
    build_two_hosts();
    give_rank_0_an_unusable_card();
    use_tcp_twice();
    if (me.rank == 0) {
        check_one_warning("slower than rc_verbs", "UCX_TLS=^rc_verbs");
    } else {
        CHECK_EQ(strlen(log_text()), 0);
    }
}

TEST(fallback, settings_that_leave_the_card_out_keep_it_silent, STAGED)
{
    static const char *const choices[][2] = {{"UCX_TLS", "sm,tcp"},
                                             {"UCX_TLS", "^ib"},
                                             {"UCX_TLS", "^rc_verbs"},
                                             {"UCX_NET_DEVICES", "eth0"},
                                             {"UCX_NET_DEVICES", "^mlx5_0:1"}};
    build_two_hosts();
    give_rank_0_an_unusable_card();
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        setenv(choices[i][0], choices[i][1], 1);
        use_tcp_twice();
        unsetenv(choices[i][0]);
    }
}

TEST(fallback, a_job_on_one_host_does_not_miss_the_card, STAGED)
{
    leave_mounts();
    give_rank_0_an_unusable_card();
    start_worker();
    connect_all();
    exchange(SMALL);
    CHECK_CARRIED_BY("sm", SMALL);
}
