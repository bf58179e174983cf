/* The life of one rank's process. */
#include "harness.h"

#include <sys/mman.h>

const test_t *test;

int test_play(const test_t *played, int rank, int stage_fd)
{
    bool shares_worker = setup.tests == ON_SELF && test_ranks(played) == 2;

    test = played;
    me.rank = rank;
    me.ranks = shares_worker ? 1 : test_ranks(test);
    stage = mmap(NULL, sizeof(*stage), PROT_READ | PROT_WRITE, MAP_SHARED, stage_fd, 0);
    if (stage == MAP_FAILED) {
        perror("cannot map the stage");
        return EXIT_FAILURE;
    }
    setup_enter(rank);
    if (setup.tests == ON_GPU && me.ranks == 1) {
        require_gpu_buffers();
    }

    if (test->given != GIVEN_NOTHING) {
        start_worker();
    }
    if (test->given == GIVEN_ENDPOINTS) {
        connect_all();
    }
    if (shares_worker) {
        play_in_turns(test->body);
    } else {
        test->body();
    }

    leave_together();
    buffer_free_all();
    return EXIT_SUCCESS;
}
