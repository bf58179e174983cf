/* The chaos test's supervisor. A round starts some lives, lets them play, kills and replaces a few,
 * waits until the ledger says that nothing is owed, and has the rest close and leave.
 *
 * A round's seed fixes its settings, its deaths and each life's dice. How the lives interleave is
 * the scheduler's choice, so a failure may take many repeats to come back. */
#include "life.h"
#include "process.h"

#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    STEPS = 300,
    LEAD_MAX = 24, /* steps that a life may be ahead of the slowest */
    DEATHS_MAX = 4,
};

static const char usage[] =
    "usage: weft_chaos [--seed N] [--rounds N | --seconds N] [--repeat] [--patience SECONDS] "
    "SETUP...\n"
    "  SETUP       sm, sm-no_cma, tcp, sm-gpu or tcp-gpu; rounds take them in turn\n"
    "  --seed      of the first round; each next round has the next number (default: the time)\n"
    "  --repeat    keep the seed\n"
    "  --patience  how long a round may take before it counts as hung (default 300)\n";

typedef struct {
    uint64_t dice;
    bool gpu;
    int log;
    double deadline;
    int deaths_left, born;
    struct {
        pid_t pid; /* zero once it is reaped */
        int bell;
        int kill_at;
    } children[LIVES_MAX];
} round_t;

static struct {
    long rounds, operations, arrivals, failures, cancels, kills;
} totals;

static unsigned roll(round_t *round, unsigned sides)
{
    return random_next(&round->dice) % sides;
}

static void choose_settings(round_t *round)
{
    static const char *const choices[][7] = {
        {"UCX_RNDV_SCHEME", "auto", "auto", "auto", "get_zcopy", "put_zcopy", "am"},
        {"UCX_RNDV_THRESH", "auto", "auto", "auto", "64", "8K", "inf"},
        {"WEFT_UNEXPECTED_BUDGET", "128M", "128M", "128M", "2M", "256K", "16K"},
        {"WEFT_BACKGROUND", "y", "y", "y", "y", "y", "n"},
    };
    for (size_t i = 0; i < sizeof(choices) / sizeof(*choices); i++)
        setenv(choices[i][0], choices[i][1 + roll(round, 6)], 1);
}

static void give_birth(round_t *round, int step)
{
    life_t *life = &ledger->lives[round->born];
    typeof(&round->children[0]) child = &round->children[round->born++];
    role_t role = {.seed = random_next(&round->dice), .last_step = INT_MAX, .gpu = round->gpu};
    role.bell = child->bell = eventfd(0, EFD_NONBLOCK);
    CHECK(role.bell >= 0);
    child->kill_at = INT_MAX;
    if (round->deaths_left && roll(round, 2)) {
        round->deaths_left--;
        *(roll(round, 3) ? &child->kill_at : &role.last_step) = step + 1 + (int)roll(round, STEPS);
    }
    life->step = step;
    if (!(child->pid = child_start(round->log)))
        live(life, &role);
}

/* Reaps those that have exited, and while the game is on replaces them. False if one failed. */
static bool keep_watch(round_t *round)
{
    usleep(500);
    for (int i = 0; i < round->born; i++) {
        int status;
        pid_t pid = round->children[i].pid;
        if (!pid || waitpid(pid, &status, WNOHANG) != pid)
            continue;
        round->children[i].pid = 0;
        char name[32];
        snprintf(name, sizeof(name), "life %d", i);
        bool as_planned =
            ledger->lives[i].fate == KILLED && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        if (!as_planned && !child_succeeded(name, status))
            return false;
        if (ledger->phase == PLAY)
            give_birth(round, ledger->lives[i].step);
    }
    if (seconds_now() < round->deadline)
        return true;
    printf("the round hangs in phase %d\n", ledger->phase);
    count_owed(true);
    return false;
}

static void enter(round_t *round, phase_t phase)
{
    ledger->phase = phase;
    for (int i = 0; i < round->born; i++)
        eventfd_write(round->children[i].bell, 1);
}

static bool play(round_t *round)
{
    for (int slowest = 0; slowest < STEPS;) {
        slowest = INT_MAX - LEAD_MAX;
        for (int i = 0; i < round->born; i++) {
            life_t *life = &ledger->lives[i];
            if (!round->children[i].pid)
                continue;
            if (life->step >= round->children[i].kill_at && life->fate == ALIVE) {
                life->fate = KILLED;
                kill(round->children[i].pid, SIGKILL);
                totals.kills++;
            }
            /* One that is being born or is leaving holds the others up only at the end. */
            if (life->step < slowest && (life->fate == ALIVE || ledger->clock >= STEPS))
                slowest = life->step;
        }
        if (slowest == INT_MAX - LEAD_MAX)
            slowest = 0;
        else
            ledger->clock = slowest + LEAD_MAX;
        if (!keep_watch(round))
            return false;
    }
    return true;
}

static int count_running(const round_t *round, bool only_unsettled)
{
    int count = 0;
    for (int i = 0; i < round->born; i++)
        count += round->children[i].pid &&
                 !(only_unsettled && ledger->lives[i].fate == ALIVE && ledger->lives[i].resting);
    return count;
}

static bool wind_down(round_t *round)
{
    enter(round, SETTLE);
    /* A send that ends while the ledger is being read makes a debt that only a second pass sees. */
    for (int clean_passes = 0; clean_passes < 2;) {
        clean_passes = count_running(round, true) || count_owed(false) ? 0 : clean_passes + 1;
        if (!keep_watch(round))
            return false;
    }
    enter(round, FINISH);
    while (count_running(round, false))
        if (!keep_watch(round))
            return false;
    return true;
}

/* Peers that come and go are no reason to print, with few exceptions. */
static bool is_expected(const char *line, size_t length)
{
    static const char *const causes[] = {"unmapped", "takes no data",
                                         "hung up without a handshake"};
    for (size_t i = 0; i < sizeof(causes) / sizeof(*causes); i++)
        if (memmem(line, length, causes[i], strlen(causes[i])))
            return true;
    return false;
}

static bool was_quiet(const char *log)
{
    for (const char *end; (end = strchr(log, '\n')); log = end + 1) {
        if (!is_expected(log, end - log)) {
            printf("the library printed something\n");
            return false;
        }
    }
    return true;
}

static void add_to_totals(void)
{
    totals.rounds++;
    for (const life_t *life = ledger->lives; life < ledger->lives + LIVES_MAX; life++) {
        for (const entry_t *entry = life->entries; entry < life->entries + life->entry_count;
             entry++) {
            totals.operations++;
            totals.arrivals += entry->arrival == UCS_OK;
            totals.cancels += entry->status == UCS_ERR_CANCELED;
            totals.failures += entry->status < UCS_OK && entry->status != UCS_ERR_CANCELED &&
                               entry->status != UCS_ERR_MESSAGE_TRUNCATED;
        }
    }
}

static bool run_round(uint64_t seed, bool gpu, double patience)
{
    round_t round = {
        .dice = seed, .gpu = gpu, .log = log_open(), .deadline = seconds_now() + patience};
    ledger = shared_memory(sizeof(*ledger));
    choose_settings(&round);
    round.deaths_left = (int)roll(&round, DEATHS_MAX + 1);
    for (unsigned count = roll(&round, 16) ? 2 + roll(&round, 4) : LIVES_MAX - DEATHS_MAX; count--;)
        give_birth(&round, 0);

    bool passed = play(&round) && wind_down(&round) && !count_wrong_arrivals() &&
                  was_quiet(log_read(round.log));
    if (!passed)
        printf("%sUCX_RNDV_SCHEME=%s UCX_RNDV_THRESH=%s WEFT_UNEXPECTED_BUDGET=%s\n",
               log_read(round.log), getenv("UCX_RNDV_SCHEME"), getenv("UCX_RNDV_THRESH"),
               getenv("WEFT_UNEXPECTED_BUDGET"));
    for (int i = 0; i < round.born; i++) {
        if (round.children[i].pid)
            child_kill(round.children[i].pid);
        close(round.children[i].bell);
    }
    add_to_totals();
    munmap(ledger, sizeof(*ledger));
    close(round.log);
    return passed;
}

typedef struct {
    uint64_t seed, rounds, seconds, patience;
    bool repeat;
} options_t;

static bool read_options(int argc, char **argv, options_t *options)
{
    static const struct option known[] = {
        {"seed", required_argument, NULL, 0},    {"rounds", required_argument, NULL, 1},
        {"seconds", required_argument, NULL, 2}, {"patience", required_argument, NULL, 3},
        {"repeat", no_argument, NULL, 4},        {0}};
    uint64_t *numbers[] = {&options->seed, &options->rounds, &options->seconds, &options->patience};
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        char *end = "";
        if (option < 4)
            *numbers[option] = strtoull(optarg, &end, 10);
        if (option > 4 || *end || end == optarg)
            return false;
        options->repeat |= option == 4;
    }
    bool gpu;
    for (int i = optind; i < argc; i++)
        if (!set_up_transports(argv[i], &gpu))
            return false;
    return optind < argc;
}

int main(int argc, char **argv)
{
    options_t options = {.seed = (uint64_t)time(NULL) * 1000, .rounds = 1, .patience = 300};
    if (!read_options(argc, argv, &options)) {
        fputs(usage, stderr);
        return 2;
    }
    pattern_init();
    double end = seconds_now() + (double)options.seconds;
    for (uint64_t i = 0; options.seconds ? seconds_now() < end : i < options.rounds; i++) {
        const char *setup = argv[optind + i % (argc - optind)];
        uint64_t seed = options.seed + (options.repeat ? 0 : i);
        bool gpu;
        set_up_transports(setup, &gpu);
        if (!run_round(seed, gpu, (double)options.patience)) {
            printf("Seed %" PRIu64 " failed on %s. To repeat it:\n"
                   "    %s --seed %" PRIu64 " --repeat --rounds 100 %s\n",
                   seed, setup, getenv("TEST_COMMAND") ?: argv[0], seed, setup);
            return EXIT_FAILURE;
        }
    }
    printf("%ld rounds from seed %" PRIu64 ": %ld operations, %ld messages checked, %ld cancelled, "
           "%ld failed with an excuse, %ld kills\n",
           totals.rounds, options.seed, totals.operations, totals.arrivals, totals.cancels,
           totals.failures, totals.kills);
    return totals.arrivals ? EXIT_SUCCESS : EXIT_FAILURE;
}
