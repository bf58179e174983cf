#include "options.h"

#include "ucs/clock.h"
#include "ucs/compiler.h"
#include "ucs/text.h"

#include <ucp/api/ucp.h>

#include <errno.h>
#include <getopt.h>
#include <string.h>
#include <strings.h>

const char usage[] =
    "Usage: weft_info OPTION...\n"
    "Shows what Weft can use on this host, which way a message would go, and what is wrong.\n"
    "\n"
    "Reports:\n"
    "      --doctor            try each transport and check this host, with a fix for each fault\n"
    "      --explain           the protocol and transport at each size, and why not the others\n"
    "      --top               your running processes, and their traffic with each peer\n"
    "      --requests          their open requests, and what each waits for\n"
    "  -v, --version           the version, and what the build has and lacks\n"
    "  -b, --build             the build's configuration, as #define lines\n"
    "  -s, --system            this host's processors, memory and kernel\n"
    "  -d, --devices           transports and devices: what each can do, or why it is unusable\n"
    "  -c, --config            the settings in force, their files, and those that have no effect\n"
    "  -f, --full              the same, with help for each setting\n"
    "  -p, --context           a context's resources\n"
    "  -w, --worker            a worker\n"
    "  -e, --endpoint          an endpoint, to the worker itself unless -P is given\n"
    "      --markdown          the reference page of the settings\n"
    "  -h, --help              this text\n"
    "\n"
    "Options:\n"
    "      --json              print the reports as one JSON object\n"
    "      --prometheus        print --top in Prometheus's text format\n"
    "      --pid PID           for --top and --requests: only this process\n"
    "      --interval TIME     for --top and --requests: the time between looks; 1s by default\n"
    "  -P, --peer KIND         for --explain and -e: self, intra, container or inter\n"
    "      --memory FROM[,TO]  for --explain and -e: host, cuda or cuda-managed\n"
    "      --strict            for --doctor: fail on a warning too\n"
    "      --timeout TIME      for --doctor: the limit of each trial; 20s by default. For --top\n"
    "                          and --requests: how long an answer may take; 3s by default\n"
    "  -t, --transport NAME    for -d: only this transport\n"
    "  -F, --filter TEXT       for -c and -f: only settings whose names contain this\n"
    "  -C, --comment-defaults  for -c and -f: comment out the values that are defaults\n"
    "  -u, --features LETTERS  for -p, -w and -e: t (tags, the default), r (put and get),\n"
    "                          a (atomics), s (streams), m (active messages), w (wake-up),\n"
    "                          e (error handling)\n"
    "  -a, -n COUNT, -N COUNT  accepted as by ucx_info, with no effect\n"
    "\n"
    "The exit status is 0 on success, 1 if a report or one of the doctor's checks failed, and 2\n"
    "for a bad command line.\n";

const char *const peer_names[] = {"self", "intra", "container", "inter", NULL};

enum {
    DOCTOR = 256,
    EXPLAIN,
    MARKDOWN,
    JSON,
    MEMORY,
    STRICT,
    TIMEOUT,
    TOP,
    REQUESTS,
    PROMETHEUS,
    PID,
    INTERVAL
};

static const char letters[] = "vbsdcfpwehP:t:F:Cu:an:N:";

static bool refuse(const char *what, const char *text, const char *takes)
{
    char shown[80];
    ucs_escape(text, shown, sizeof(shown));
    fprintf(stderr, "weft_info: %s cannot be '%s': it takes %s\n", what, shown, takes);
    return false;
}

static bool parse_peer(options_t *options, const char *text)
{
    for (options->peer = 0; peer_names[options->peer]; options->peer++)
        if (!strcasecmp(text, peer_names[options->peer]))
            return true;
    return refuse("--peer", text, "self, intra, container or inter");
}

static int memory_type(const char *text, size_t length)
{
    for (int type = 0; type <= UCS_MEMORY_TYPE_CUDA_MANAGED; type++)
        if (!strncasecmp(text, ucs_memory_type_names[type], length) &&
            !ucs_memory_type_names[type][length])
            return type;
    return ANY;
}

static bool parse_memory(options_t *options, const char *text)
{
    const char *comma = strchr(text, ',');
    options->from = memory_type(text, strcspn(text, ","));
    options->to = comma ? memory_type(comma + 1, strlen(comma + 1)) : options->from;
    return (options->from != ANY && options->to != ANY) ||
           refuse("--memory", text, "one or two of host, cuda and cuda-managed");
}

static bool parse_features(options_t *options, const char *text)
{
    static const char known[] = "trasmwe";
    static const uint64_t features[sizeof(known)] = {
        UCP_FEATURE_TAG,    UCP_FEATURE_RMA, UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64,
        UCP_FEATURE_STREAM, UCP_FEATURE_AM,  UCP_FEATURE_WAKEUP};
    if (text[strspn(text, known)] || !strpbrk(text, "trasm"))
        return refuse("-u", text, "some of the letters t, r, a, s and m, and perhaps w and e");
    options->features = 0;
    options->handles_errors = strchr(text, 'e');
    for (; *text; text++)
        options->features |= features[strchr(known, *text) - known];
    return true;
}

static bool parse_time(const char *option, const char *text, uint64_t *ns)
{
    return (ucs_parse_time(text, ns) && *ns) ||
           refuse(option, text, "a time above zero such as 5s");
}

static bool parse_pid(options_t *options, const char *text)
{
    uint64_t pid = 0;
    ucs_parse_number(text, INT32_MAX, &pid);
    options->pid = (int)pid;
    return pid || refuse("--pid", text, "the number of a process");
}

static bool take(options_t *options, int option, const char *argument)
{
    switch (option) {
    case 'P':
        return parse_peer(options, argument);
    case MEMORY:
        return parse_memory(options, argument);
    case 'u':
        return parse_features(options, argument);
    case TIMEOUT:
        return parse_time("--timeout", argument, &options->timeout_ns) &&
               parse_time("--timeout", argument, &options->answer_timeout_ns);
    case INTERVAL:
        return parse_time("--interval", argument, &options->interval_ns);
    case PID:
        return parse_pid(options, argument);
    case 't':
        options->transport = argument;
        return true;
    case 'F':
        options->filter = argument;
        return true;
    default:
        return option != '?';
    }
}

static bool read_options(options_t *options, int argc, char **argv)
{
    const struct {
        const char *word;
        int option;
        bool *turns_on; /* null if it takes a value */
    } known[] = {
        {"doctor", DOCTOR, &options->doctor},
        {"explain", EXPLAIN, &options->explain},
        {"version", 'v', &options->version},
        {"build", 'b', &options->build},
        {"system", 's', &options->system},
        {"devices", 'd', &options->devices},
        {"config", 'c', &options->config},
        {"full", 'f', &options->with_help},
        {"context", 'p', &options->context},
        {"worker", 'w', &options->worker},
        {"endpoint", 'e', &options->endpoint},
        {"markdown", MARKDOWN, &options->markdown},
        {"help", 'h', &options->help},
        {"json", JSON, &options->json},
        {"peer", 'P', NULL},
        {"memory", MEMORY, NULL},
        {"strict", STRICT, &options->strict},
        {"timeout", TIMEOUT, NULL},
        {"top", TOP, &options->top},
        {"requests", REQUESTS, &options->requests},
        {"prometheus", PROMETHEUS, &options->prometheus},
        {"pid", PID, NULL},
        {"interval", INTERVAL, NULL},
        {"transport", 't', NULL},
        {"filter", 'F', NULL},
        {"comment-defaults", 'C', &options->comment_defaults},
        {"features", 'u', NULL},
    };
    struct option words[countof(known) + 1] = {0};
    for (size_t i = 0; i < countof(known); i++)
        words[i] = (struct option){known[i].word, !known[i].turns_on, NULL, known[i].option};
    for (int option; (option = getopt_long(argc, argv, letters, words, NULL)) != -1;) {
        for (size_t i = 0; i < countof(known); i++)
            if (known[i].option == option && known[i].turns_on)
                *known[i].turns_on = true;
        if (!take(options, option, optarg))
            return false;
    }
    return true;
}

bool options_parse(options_t *options, int argc, char **argv)
{
    *options = (options_t){.as_ucx_info = !strcmp(program_invocation_short_name, "ucx_info"),
                           .peer = ANY,
                           .from = ANY,
                           .to = ANY,
                           .features = UCP_FEATURE_TAG,
                           .timeout_ns = 20 * UCS_SECOND,
                           .answer_timeout_ns = 3 * UCS_SECOND,
                           .interval_ns = UCS_SECOND};
    if (!read_options(options, argc, argv))
        return false;
    if (optind < argc) {
        char shown[80];
        ucs_escape(argv[optind], shown, sizeof(shown));
        fprintf(stderr, "weft_info: unexpected argument '%s'\n", shown);
        return false;
    }
    if (options->json && (options->help || options->markdown)) {
        fprintf(stderr, "weft_info: --help and --markdown are prose; try -f --json\n");
        return false;
    }
    options->config |= options->with_help;
    bool others = options->help || options->doctor || options->version || options->build ||
                  options->system || options->devices || options->config || options->explain ||
                  options->context || options->worker || options->endpoint || options->markdown ||
                  options->requests;
    if (options->prometheus && (others || options->json)) {
        fprintf(stderr, "weft_info: --prometheus is a format for --top alone\n");
        return false;
    }
    options->top |= options->prometheus;
    return others || options->top;
}
