/* The life of one rank's process. */
#include "harness.h"

#include <sys/mman.h>

const story_t *story;

int story_play(const story_t *played, int rank, int stage_fd)
{
    bool shares_worker = setup.stories == ON_SELF && story_ranks(played) == 2;

    story = played;
    me.rank = rank;
    me.ranks = shares_worker ? 1 : story_ranks(story);
    stage = mmap(NULL, sizeof(*stage), PROT_READ | PROT_WRITE, MAP_SHARED, stage_fd, 0);
    if (stage == MAP_FAILED) {
        perror("cannot map the stage");
        return EXIT_FAILURE;
    }
    setup_enter(rank);
    if (setup.stories == ON_GPU && me.ranks == 1) {
        require_gpu_buffers();
    }

    if (story->given != GIVEN_NOTHING) {
        start_worker();
    }
    if (story->given == GIVEN_ENDPOINTS) {
        connect_all();
    }
    if (shares_worker) {
        play_in_turns(story->body);
    } else {
        story->body();
    }

    leave_together();
    buffer_free_all();
    return EXIT_SUCCESS;
}
