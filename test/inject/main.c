/* Fault injection. Each scenario runs once to survey the sites from which the library calls out,
 * once with EINTR and once with short counts, and then once for each site, with that site failing.
 * Every run is a fresh pair of processes, which must get through and give everything back. */
#include "../chaos/process.h"
#include "rank.h"

#include <dlfcn.h>
#include <getopt.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static const char usage[] =
    "usage: weft_inject [--thorough] [--scenario NAME] [--call NAME] [--patience SECONDS] "
    "[SETUP...]\n"
    "  SETUP       sm, sm-no_cma, tcp, sm-gpu or tcp-gpu; with none, only the imports are checked\n"
    "  --thorough  fail a site in every scenario and rank that has it, at each of its first\n"
    "              visits, and also with the next calls failing too (as does WEFT_TEST_FULL=1)\n"
    "  --call      fail only the functions whose names start so\n"
    "  --patience  how long a run may take before it counts as hung (default 120)\n";

enum {
    THOROUGH_VISITS = 3,
    THOROUGH_BURST = 3,
    FAILURES_MAX = 25,
};

static struct {
    bool thorough;
    const char *scenario, *call;
    double patience;
} options = {.call = "", .patience = 120};

static struct {
    unsigned runs, faults, failures;
} totals;

static const char *setup;
static bool on_gpu;

/* Returns whether both ranks succeeded. */
static bool supervise(pid_t pids[2], const board_t *shared, int lifeline)
{
    /* The lifeline hangs up when both have exited. One that fails leaves the other waiting. */
    double deadline = seconds_now() + options.patience;
    bool passed = true;
    while (passed && (pids[0] || pids[1])) {
        bool both_gone = poll(&(struct pollfd){.fd = lifeline}, 1, 50) > 0;
        for (int i = 0, status; i < 2; i++) {
            if (pids[i] && waitpid(pids[i], &status, both_gone ? 0 : WNOHANG) == pids[i]) {
                pids[i] = 0;
                passed &= child_succeeded(i ? "rank 1" : "rank 0", status);
            }
        }
        if (passed && !both_gone && seconds_now() > deadline) {
            printf("the ranks hang at lines %d and %d of scenarios.c (0: closing; -1: a thread is "
                   "left)\n",
                   shared->ranks[0].line, shared->ranks[1].line);
            passed = false;
        }
    }
    for (int i = 0; i < 2; i++)
        if (pids[i])
            child_kill(pids[i]);
    return passed;
}

static void report(const board_t *shared, const scenario_t *scenario, const char *log)
{
    static const char *const modes[] = {"no fault", "a fault", "EINTR", "short counts"};
    int victim = shared->ranks[1].plan.burst != 0;
    const plan_t *plan = &shared->ranks[victim].plan;
    printf("%sFailed: --scenario %s %s, with %s", log, scenario->name, setup, modes[plan->mode]);
    if (plan->mode == FAIL_SITE) {
        printf(" in rank %d, %u times from visit %u to\n", victim, plan->burst, plan->skip + 1);
        site_print(&plan->site);
    }
    printf("\n");
    totals.failures++;
}

static board_t *new_board(int mode)
{
    board_t *shared = shared_memory(sizeof(*shared));
    shared->gpu = on_gpu;
    for (int i = 0; i < 2; i++) {
        shared->ranks[i].plan.mode = mode;
        shared->ranks[i].bell = eventfd(0, EFD_NONBLOCK);
    }
    return shared;
}

static void free_board(board_t *shared)
{
    close(shared->ranks[0].bell);
    close(shared->ranks[1].bell);
    munmap(shared, sizeof(*shared));
}

/* Returns whether it passed. Unless a call fails, the library must print nothing. */
static bool run(board_t *shared, const scenario_t *scenario)
{
    int log = log_open(), lifeline[2];
    CHECK(pipe(lifeline) == 0);
    pid_t pids[2];
    for (int i = 0; i < 2; i++)
        if (!(pids[i] = child_start(log)))
            rank_run(shared, i, scenario);
    close(lifeline[1]);
    bool passed = supervise(pids, shared, lifeline[0]) &&
                  (shared->ranks[0].plan.mode == FAIL_SITE || scenario->logs || !*log_read(log));
    if (!passed)
        report(shared, scenario, log_read(log));
    totals.runs++;
    totals.faults += shared->ranks[0].plan.faults || shared->ranks[1].plan.faults;
    close(lifeline[0]);
    close(log);
    return passed;
}

static void fail_site(const scenario_t *scenario, int victim, const site_t *site, unsigned visits)
{
    unsigned variants = !options.thorough          ? 1
                        : visits < THOROUGH_VISITS ? visits + 1
                                                   : THOROUGH_VISITS + 1;
    bool passed = true;
    for (unsigned i = 0; i < variants && passed && totals.failures < FAILURES_MAX; i++) {
        board_t *shared = new_board(FAIL_SITE);
        plan_t *plan = &shared->ranks[victim].plan;
        bool bursts = i && i == variants - 1;
        plan->site = *site;
        plan->skip = bursts ? 0 : i;
        plan->burst = bursts ? THOROUGH_BURST : 1;
        passed = run(shared, scenario);
        free_board(shared);
    }
}

static bool is_new(const site_t *site)
{
    static site_t seen[SITES_MAX];
    static unsigned count;
    for (unsigned i = 0; i < count; i++)
        if (site_equals(&seen[i], site))
            return false;
    CHECK(count < SITES_MAX);
    seen[count++] = *site;
    return true;
}

static void try_scenario(const scenario_t *scenario)
{
    board_t *survey = new_board(SURVEY);
    bool works = run(survey, scenario);
    for (int mode = INTERRUPT; works && mode <= SHORTEN; mode++) {
        board_t *shared = new_board(mode);
        run(shared, scenario);
        free_board(shared);
    }
    for (int victim = 0; works && victim < 2; victim++) {
        const plan_t *found = &survey->ranks[victim].plan;
        for (unsigned i = 0; i < found->site_count; i++)
            if (!strncmp(found->sites[i].call, options.call, strlen(options.call)) &&
                (options.thorough || is_new(&found->sites[i])))
                fail_site(scenario, victim, &found->sites[i], found->visits[i]);
    }
    free_board(survey);
}

/* Returns how many imports the shim does not know. Without a driver the CUDA module stays out. */
static int install_shim(void)
{
    Dl_info where;
    void *library = dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD);
    CHECK(library && dladdr(dlsym(library, "ucp_cleanup"), &where));
    char path[4096];
    snprintf(path, sizeof(path), "%.*s/weft/libweft_cuda.so",
             (int)(strrchr(where.dli_fname, '/') - where.dli_fname), where.dli_fname);
    void *module = dlopen(path, RTLD_NOW);
    return shim_install(library) + (module ? shim_install(module) : 0);
}

static bool read_options(int argc, char **argv)
{
    static const struct option known[] = {{"thorough", no_argument, NULL, 't'},
                                          {"scenario", required_argument, NULL, 's'},
                                          {"call", required_argument, NULL, 'c'},
                                          {"patience", required_argument, NULL, 'p'},
                                          {0}};
    options.thorough = !strcmp(getenv("WEFT_TEST_FULL") ?: "", "1");
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (option == 't')
            options.thorough = true;
        else if (option == 's')
            options.scenario = optarg;
        else if (option == 'c')
            options.call = optarg;
        else if (option != 'p' || (options.patience = strtod(optarg, NULL)) <= 0)
            return false;
    }
    for (int i = optind; i < argc; i++)
        if (!set_up_transports(argv[i], &on_gpu))
            return false;
    return true;
}

int main(int argc, char **argv)
{
    if (!read_options(argc, argv)) {
        fputs(usage, stderr);
        return 2;
    }
    setlinebuf(stdout);
    pattern_init();
    int unknown = install_shim();
    if (optind == argc)
        return unknown ? EXIT_FAILURE : EXIT_SUCCESS;
    for (int i = optind; i < argc; i++) {
        set_up_transports(setup = argv[i], &on_gpu);
        for (const scenario_t *scenario = scenarios; scenario->name; scenario++)
            if (!options.scenario || !strcmp(options.scenario, scenario->name))
                try_scenario(scenario);
    }
    printf("%u runs, %u of them with faults, %u failed\n", totals.runs, totals.faults,
           totals.failures);
    return totals.failures || !totals.faults ? EXIT_FAILURE : EXIT_SUCCESS;
}
