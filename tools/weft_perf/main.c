/* weft_perf measures any library that implements UCP, using only its public interface. */
#include "compare.h"
#include "cores.h"
#include "display.h"
#include "fail.h"
#include "gpu.h"
#include "net.h"
#include "pair.h"
#include "runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A person has to start the client, so a server waits for it this many time-outs. */
#define SERVER_PATIENCE 20

static void prepare_local_run(options_t *options)
{
    /* A run on one host has no business listening on the network. */
    setenv("UCX_NET_DEVICES", "lo", 0);
    const char *no_network = options->network.count ? network_unavailable() : NULL;
    if (no_network)
        fail("%s", no_network);
    if (options->cores[LEADER] < 0)
        cores_choose(options->cores);
    if (options->cores[LEADER] == options->cores[FOLLOWER])
        fprintf(stderr, "weft_perf: both processes share core %d, so expect poor figures\n",
                options->cores[LEADER]);
}

static bool run_local(const options_t *options)
{
    /* Every job has the same memory types. */
    const char *no_gpu = job_uses_gpu(&options->jobs[0]) ? gpu_unavailable() : NULL;
    if (no_gpu)
        fail("%s", no_gpu);
    pair_t pair = {.options = options, .network = options->network, .unpinned = options->unpinned};
    if (!pair_start(&pair))
        fail("%s", pair.leader.error.text);
    display_library(&pair.library);
    printf("Two processes, on %s\n", options_cores(options).text);
    display_heading();

    bool all_ran = true;
    for (const job_t *job = options->jobs; job < options->jobs + options->job_count; job++) {
        if (pair_run(&pair, job)) {
            display_result(job, &pair.result);
        } else {
            display_failure(job, &pair.leader.error);
            all_ran = false;
        }
    }
    if (!pair_stop(&pair))
        fail("%s", pair.leader.error.text);
    return all_ran;
}

static channel_t meet_remote_peer(const options_t *options)
{
    if (options->cores[0] >= 0)
        cores_pin(options->cores[0]);
    library_t library = library_loaded();
    display_library(&library);

    channel_t channel = {.timeout = options->timeout};
    if (options->mode == RUN_SERVER) {
        channel.peer = "the client";
        channel.fd =
            net_accept_one(options->host, options->port, SERVER_PATIENCE * channel.timeout);
    } else {
        channel.peer = "the server";
        channel.fd = net_connect(options->host, options->port, channel.timeout);
    }
    fail_report_to(&channel, true);
    runner_greet(&channel);
    return channel;
}

static void run_server(const options_t *options)
{
    channel_t client = meet_remote_peer(options);
    runner_follow(&client);
    printf("The client has finished\n");
}

static void run_client(const options_t *options)
{
    channel_t server = meet_remote_peer(options);
    display_heading();
    for (const job_t *job = options->jobs; job < options->jobs + options->job_count; job++) {
        leader_t leader = {.progress = display_progress};
        runner_open(&leader, &server, job, WARM_UP_SECONDS);
        runner_time(&leader, TIME_BUDGET);
        runner_close(&leader);
        display_result(job, &leader.result);
    }
    channel_must_send(&server, &no_more_jobs, sizeof(no_more_jobs));
}

int main(int argc, char **argv)
{
    /* Rows appear as they are measured, also through a pipe, and _exit() loses none. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc > 1 && strcmp(argv[1], PAIR_MEMBER_FLAG) == 0)
        return pair_member_main(argc, argv);

    static options_t options;
    options_parse(&options, argc, argv);
    if (options.mode == RUN_SERVER) {
        run_server(&options);
        return EXIT_SUCCESS;
    }
    if (options.mode == RUN_CLIENT) {
        run_client(&options);
        return EXIT_SUCCESS;
    }
    prepare_local_run(&options);
    bool all_ran = options.mode == RUN_LOCAL ? run_local(&options) : compare(&options);
    return all_ran ? EXIT_SUCCESS : EXIT_FAILURE;
}
