#include "options.h"

#include "fail.h"
#include "workloads.h"

#include "ucs/text.h"

#include <getopt.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SWEEP_BUFFERS (256 * MIB)
#define IDLE_PEERS    1000
#define ABSENCE_MS    300
#define MAX_RATE      1000000

const char *const suite_names[] = {"sm",     "tcp",        "no-cma", "gpu",    "passive",
                                   "blocks", "gpu-blocks", "links",  "bursts", "all"};

static const char usage[] =
    "Usage: weft_perf [OPTION]...                     two processes on this host\n"
    "       weft_perf --compare FOLDER [OPTION]...    the same, beside the UCX in FOLDER\n"
    "       weft_perf --alone [OPTION]...             the comparison's rows, beside nothing\n"
    "       weft_perf --cliffs [OPTION]...            beside each protocol that can be forced\n"
    "       weft_perf --idle-cost [OPTION]...         with 1,000 idle peers, beside none\n"
    "       weft_perf --background-cost [OPTION]...   beside WEFT_BACKGROUND=n\n"
    "       weft_perf --server [--bind ADDRESS]       wait for a client from another host\n"
    "       weft_perf HOST [OPTION]...                be that client\n"
    "\n"
    "  -t TEST,...     the tests to run (a short set)\n"
    "  -s SIZE,...     message sizes, such as 8,64k,1MiB; 8..1M doubles from one to the other\n"
    "  -m TYPE[,TYPE]  memory of the sender and the receiver: host (default), cuda,\n"
    "                  cuda-managed, cuda-async, cuda-vmm, cuda-vmm-private\n"
    "  -n COUNT        messages to time (as many as fit in 0.3 s)\n"
    "  -w COUNT        the least number of warm-up messages\n"
    "  -O COUNT        messages in flight, or the depth of the queue\n"
    "  -T, --threads COUNT  threads of each side that share its worker and endpoint\n"
    "  -I COUNT        give each side this many more peers, connected but idle\n"
    "  -E poll|sleep   spin, or wait in ucp_worker_wait (poll)\n"
    "  -e              ask for peer error handling\n"
    "  --fresh         write each message just before it is sent, and read it on arrival\n"
    "  --target MODE   the target of a one-sided test is polled (default), or makes no call:\n"
    "                  passive if it sleeps, and computing if it spins\n"
    "  --absence MS    it is a stall if such a target is waited for this long (300)\n"
    "  --busy WHO      keep kernels running in the GPU context of the origin, or of both\n"
    "  -c CORE[,CORE]  where to run: two cores, or one for a server or client\n"
    "  -c any          pin neither process, so that the library's threads can spread\n"
    "  --links RATE,...  run in two network namespaces, joined by a link for each RATE:\n"
    "                  Mb/s, or max\n"
    "  -p PORT         the server's port (13337); without HOST it implies --server\n"
    "  --timeout S     give up after S seconds without progress (30)\n"
    "  --suite NAME    what to compare: sm, tcp, no-cma, gpu, passive, blocks, gpu-blocks,\n"
    "                  links, bursts, or all (default)\n"
    "  --pairs COUNT   runs on each library to take the median of (5, or 9 if brief)\n"
    "  --only TEXT     compare only the rows whose names contain TEXT\n"
    "  --brief         compare in runs of 5 ms, all in one context\n"
    "  --json          print each row of a comparison as a line of JSON\n"
    "\n"
    "Tests:\n";

enum {
    OPTION_TARGET = 256,
    OPTION_FRESH,
    OPTION_BUSY,
    OPTION_ABSENCE,
    OPTION_COMPARE,
    OPTION_ALONE,
    OPTION_BACKGROUND_COST,
    OPTION_CLIFFS,
    OPTION_IDLE_COST,
    OPTION_SUITE,
    OPTION_PAIRS,
    OPTION_BRIEF,
    OPTION_JSON,
    OPTION_ONLY,
    OPTION_SERVER,
    OPTION_BIND,
    OPTION_LINKS,
    OPTION_TIMEOUT
};

static const struct option long_options[] = {
    {"compare", required_argument, NULL, OPTION_COMPARE},
    {"alone", no_argument, NULL, OPTION_ALONE},
    {"background-cost", no_argument, NULL, OPTION_BACKGROUND_COST},
    {"target", required_argument, NULL, OPTION_TARGET},
    {"threads", required_argument, NULL, 'T'},
    {"fresh", no_argument, NULL, OPTION_FRESH},
    {"busy", required_argument, NULL, OPTION_BUSY},
    {"absence", required_argument, NULL, OPTION_ABSENCE},
    {"cliffs", no_argument, NULL, OPTION_CLIFFS},
    {"idle-cost", no_argument, NULL, OPTION_IDLE_COST},
    {"brief", no_argument, NULL, OPTION_BRIEF},
    {"json", no_argument, NULL, OPTION_JSON},
    {"suite", required_argument, NULL, OPTION_SUITE},
    {"pairs", required_argument, NULL, OPTION_PAIRS},
    {"only", required_argument, NULL, OPTION_ONLY},
    {"server", no_argument, NULL, OPTION_SERVER},
    {"bind", required_argument, NULL, OPTION_BIND},
    {"links", required_argument, NULL, OPTION_LINKS},
    {"timeout", required_argument, NULL, OPTION_TIMEOUT},
    {"help", no_argument, NULL, 'h'},
    {0},
};

/* What the flags said that does not go straight into options_t. */
typedef struct {
    job_t common; /* all but the test and the size */
    char *tests, *sizes;
    bool server, port_given, narrows_comparison;
    size_t core_count;
} flags_t;

static _Noreturn void print_usage(void)
{
    fputs(usage, stdout);
    for (size_t i = 0; i < TEST_COUNT; i++)
        printf("  %-15s %s\n", workloads[i].name, workloads[i].summary);
    exit(EXIT_SUCCESS);
}

static uint64_t parse_number(const char *flag, const char *text, uint64_t least, uint64_t most)
{
    uint64_t value;
    if (!ucs_parse_number(text, most, &value) || value < least)
        fail("%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'", flag, least, most,
             text);
    return value;
}

static unsigned parse_name(const char *what, const char *text, const char *const *names,
                           unsigned count)
{
    text_t choices = {0};
    for (unsigned i = 0; i < count; i++) {
        if (strcmp(text, names[i]) == 0)
            return i;
        text_append(&choices, "%s%s", i ? ", " : "", names[i]);
    }
    fail("unknown %s '%s'; choose from %s", what, text, choices.text);
}

static test_id_t parse_test(const char *text)
{
    const char *names[TEST_COUNT];
    for (size_t i = 0; i < TEST_COUNT; i++)
        names[i] = workloads[i].name;
    return parse_name("test", text, names, TEST_COUNT);
}

static uint64_t parse_size(const char *text)
{
    size_t size;
    if (!ucs_parse_size(text, &size) || size > MAX_SIZE)
        fail("-s takes sizes such as 8, 64k or 1MiB, up to %s, not '%s'", text_size(MAX_SIZE).text,
             text);
    return size;
}

/* Cuts `text` at the first `separator`, and returns what followed it or NULL. */
static char *split(char *text, const char *separator)
{
    char *found = strstr(text, separator);
    if (!found)
        return NULL;
    *found = '\0';
    return found + strlen(separator);
}

static void parse_memory(job_t *job, char *text)
{
    const char *second = split(text, ",");
    job->memory[LEADER] = parse_name("memory type", text, memory_names, MEMORY_COUNT);
    job->memory[FOLLOWER] =
        parse_name("memory type", second ? second : text, memory_names, MEMORY_COUNT);
}

static size_t parse_cores(int cores[2], char *text)
{
    const char *second = split(text, ",");
    cores[LEADER] = (int)parse_number("-c", text, 0, CPU_SETSIZE - 1);
    if (second)
        cores[FOLLOWER] = (int)parse_number("-c", second, 0, CPU_SETSIZE - 1);
    return second ? 2 : 1;
}

static void parse_links(network_t *network, char *text)
{
    network->count = 0;
    for (char *rate; (rate = strsep(&text, ","));) {
        if (network->count == MAX_LINKS)
            fail("--links takes at most %d rates", MAX_LINKS);
        rate = ucs_trim(rate);
        network->rates[network->count++] =
            strcasecmp(rate, "max") ? parse_number("--links, if not max,", rate, 1, MAX_RATE)
                                    : UNSHAPED;
    }
}

static void parse_wait_mode(job_t *job, const char *text)
{
    static const char *const modes[] = {"poll", "sleep"};
    job->flags &= ~JOB_SLEEP;
    if (parse_name("wait mode", text, modes, countof(modes)))
        job->flags |= JOB_SLEEP;
}

static void parse_target(job_t *job, const char *text)
{
    static const char *const modes[] = {"polled", "passive", "computing"};
    static const unsigned bits[] = {0, JOB_PASSIVE, JOB_COMPUTING};
    job->flags &= ~(JOB_PASSIVE | JOB_COMPUTING);
    job->flags |= bits[parse_name("kind of target", text, modes, countof(modes))];
}

static void parse_busy(job_t *job, const char *text)
{
    static const char *const sides[] = {"origin", "both"};
    job->flags &= ~(JOB_ORIGIN_BUSY | JOB_BOTH_BUSY);
    job->flags |=
        parse_name("busy side", text, sides, countof(sides)) ? JOB_BOTH_BUSY : JOB_ORIGIN_BUSY;
}

static void choose_rivalry(options_t *options, rivalry_t rivalry)
{
    if (options->rivalry && options->rivalry != rivalry)
        fail("give only one of --compare, --alone, --cliffs, --idle-cost and --background-cost");
    options->rivalry = rivalry;
}

static void parse_flag(options_t *options, flags_t *flags, int flag, char *value)
{
    options->jobs_chosen |=
        flag < OPTION_TARGET ? strchr("tsmOTIEe", flag) != NULL : flag <= OPTION_BUSY;
    flags->narrows_comparison |= flag >= OPTION_SUITE && flag <= OPTION_ONLY;
    switch (flag) {
    case 't':
        flags->tests = value;
        break;
    case 's':
        flags->sizes = value;
        break;
    case 'm':
        parse_memory(&flags->common, value);
        break;
    case 'n':
        flags->common.messages = parse_number("-n", value, 1, MAX_MESSAGES);
        break;
    case 'w':
        flags->common.warm_up = parse_number("-w", value, 0, MAX_MESSAGES);
        break;
    case 'O':
        flags->common.window = parse_number("-O", value, 1, MAX_WINDOW);
        break;
    case 'T':
        flags->common.threads = parse_number("--threads", value, 1, MAX_THREADS);
        break;
    case 'I':
        flags->common.idle_peers = parse_number("-I", value, 1, MAX_IDLE_PEERS);
        break;
    case 'E':
        parse_wait_mode(&flags->common, value);
        break;
    case 'e':
        flags->common.flags |= JOB_PEER_ERRORS;
        break;
    case 'c':
        options->unpinned = strcasecmp(value, "any") == 0;
        flags->core_count = options->unpinned ? 0 : parse_cores(options->cores, value);
        break;
    case 'p':
        options->port = parse_number("-p", value, 0, UINT16_MAX);
        flags->port_given = true;
        break;
    case OPTION_TARGET:
        parse_target(&flags->common, value);
        break;
    case OPTION_FRESH:
        flags->common.flags |= JOB_FRESH;
        break;
    case OPTION_BUSY:
        parse_busy(&flags->common, value);
        break;
    case OPTION_ABSENCE:
        flags->common.absence_ms = parse_number("--absence", value, 1, MAX_ABSENCE_MS);
        break;
    case OPTION_ALONE:
        choose_rivalry(options, TARGETS_ALONE);
        break;
    case OPTION_BACKGROUND_COST:
        choose_rivalry(options, NO_BACKGROUND);
        break;
    case OPTION_COMPARE:
        choose_rivalry(options, OTHER_LIBRARY);
        options->baseline_folder = value;
        break;
    case OPTION_CLIFFS:
        choose_rivalry(options, FORCED_PROTOCOLS);
        options->brief = true;
        break;
    case OPTION_IDLE_COST:
        choose_rivalry(options, NO_IDLE_PEERS);
        options->brief = true;
        break;
    case OPTION_BRIEF:
        options->brief = true;
        break;
    case OPTION_JSON:
        options->json = true;
        break;
    case OPTION_SUITE:
        options->suite = parse_name("suite", value, suite_names, countof(suite_names));
        break;
    case OPTION_PAIRS:
        options->pairs = parse_number("--pairs", value, 1, MAX_PAIRS);
        break;
    case OPTION_ONLY:
        options->only = value;
        break;
    case OPTION_BIND:
        options->host = value;
        flags->server = true;
        break;
    case OPTION_SERVER:
        flags->server = true;
        break;
    case OPTION_LINKS:
        parse_links(&options->network, value);
        options->jobs_chosen = true;
        break;
    case OPTION_TIMEOUT:
        options->timeout = (double)parse_number("--timeout", value, 1, 86400);
        break;
    case 'h':
        print_usage();
    default: /* getopt has named the mistake */
        fail("-h lists the options");
    }
}

static void choose_mode(options_t *options, const flags_t *flags, const char *host)
{
    if (options->rivalry && (host || flags->server || flags->port_given))
        fail("a comparison runs on one host; it takes no HOST, -p or --server");
    if (host && flags->server)
        fail("a server takes no HOST ('%s'); --bind gives the address to listen on", host);
    if (flags->narrows_comparison && !options->rivalry)
        fail("--suite, --pairs, --only, --brief and --json need --compare or one of its kind");
    if (is_beside_itself(options) && options->suite > SUITE_TCP && options->suite != SUITE_ALL)
        fail("--cliffs, --idle-cost and --background-cost take --suite sm, tcp or all");

    bool local = !host && !flags->server && !flags->port_given;
    if (flags->core_count && flags->core_count != (local ? 2 : 1))
        fail(local ? "-c takes two cores, one for each process"
                   : "-c takes one core for a server or client");
    if (flags->core_count && flags->common.threads)
        fail("--threads spreads over the allowed cores; choose them with taskset, not -c");
    if (options->network.count && !local)
        fail("--links joins two processes of this host; it takes no HOST, -p or --server");
    if (local) {
        options->mode = options->rivalry ? RUN_COMPARISON : RUN_LOCAL;
    } else if (host) {
        options->mode = RUN_CLIENT;
        options->host = host;
    } else {
        options->mode = RUN_SERVER;
    }
}

static void add_job(options_t *options, job_t job, test_id_t test, uint64_t size)
{
    job.test = test;
    job.size = size;
    /* A comparison holds the buffers of all its contenders at once, and a brief one would spend
     * its time in filling them. */
    if (options->brief && !job.window && size > SWEEP_BUFFERS / 4 && job_window(&job) > 1)
        job.window = divide_up(SWEEP_BUFFERS, size);
    job_validate(&job);
    if (test == STARTUP && options->mode == RUN_CLIENT)
        fail("startup starts both processes itself, so it takes no HOST");
    if (test == STARTUP && options->network.count)
        fail("startup would time the laying of the links, so it takes no --links");
    if (job_breaks_links(&job) && options->network.count != 2)
        fail("%s needs two links, such as --links max,max", workloads[test].name);
    if (options->job_count == MAX_JOBS)
        fail("-t and -s make more than %d rows", MAX_JOBS);
    options->jobs[options->job_count++] = job;
}

static void add_sizes(options_t *options, const job_t *common, test_id_t test, const char *sizes)
{
    char *copy = strdup(sizes);
    if (!copy)
        fail("out of memory");
    for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
        char *end = split(item, "..");
        uint64_t size = parse_size(ucs_trim(item));
        uint64_t last = end ? parse_size(ucs_trim(end)) : size;
        if (last < size)
            fail("-s %s..%s is empty: the smaller size comes first", item, end);
        for (; size < last; size = size ? 2 * size : 1)
            add_job(options, *common, test, size);
        add_job(options, *common, test, last);
    }
    free(copy);
}

static void list_jobs(options_t *options, flags_t *flags)
{
    job_t *common = &flags->common;
    if (options->rivalry == NO_IDLE_PEERS && !common->idle_peers)
        common->idle_peers = IDLE_PEERS;

    if (!flags->tests && common->threads) {
        add_sizes(options, common, TAG_RATE, flags->sizes ? flags->sizes : "8");
    } else if (!flags->tests && options->rivalry == NO_IDLE_PEERS) {
        add_sizes(options, common, TAG_LAT, flags->sizes ? flags->sizes : "8");
    } else if (!flags->tests && options->rivalry == NO_BACKGROUND) {
        add_sizes(options, common, TAG_LAT, flags->sizes ? flags->sizes : "8");
        add_sizes(options, common, TAG_RATE, flags->sizes ? flags->sizes : "8");
    } else if (!flags->tests && options->rivalry == FORCED_PROTOCOLS) {
        add_sizes(options, common, TAG_LAT, flags->sizes ? flags->sizes : "1..16M");
        add_sizes(options, common, TAG_BW, flags->sizes ? flags->sizes : "1..1G");
    } else if (!flags->tests) {
        add_sizes(options, common, TAG_LAT, flags->sizes ? flags->sizes : "8,64k");
        if (!flags->sizes)
            add_sizes(options, common, TAG_RATE, "8");
        add_sizes(options, common, TAG_BW, flags->sizes ? flags->sizes : "64k,1M,16M");
    }
    for (char *name; (name = strsep(&flags->tests, ","));) {
        test_id_t test = parse_test(name);
        if (flags->sizes)
            add_sizes(options, common, test, flags->sizes);
        else
            add_job(options, *common, test, workloads[test].default_size);
    }
}

void options_parse(options_t *options, int argc, char **argv)
{
    *options = (options_t){.cores = {-1, -1}, .timeout = 30, .port = 13337, .suite = SUITE_ALL};
    flags_t flags = {.common.absence_ms = ABSENCE_MS};
    int flag;
    while ((flag = getopt_long(argc, argv, "t:s:m:n:w:O:T:I:E:ec:p:h", long_options, NULL)) != -1)
        parse_flag(options, &flags, flag, optarg);
    if (argc - optind > 1)
        fail("unexpected argument '%s' after the host '%s'", argv[optind + 1], argv[optind]);
    choose_mode(options, &flags, argv[optind]);
    list_jobs(options, &flags);
    if (!options->pairs) /* brief runs are cheap, and noisy */
        options->pairs = options->brief ? 9 : 5;
}
