#include "options.h"

#include "ucs/clock.h"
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
    "  -P, --peer KIND         for --explain and -e: self, intra, container or inter\n"
    "      --memory FROM[,TO]  for --explain and -e: host, cuda or cuda-managed\n"
    "      --strict            for --doctor: fail on a warning too\n"
    "      --timeout TIME      for --doctor: the limit of each trial; 20s by default\n"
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
    TIMEOUT
};

static const char letters[] = "vbsdcfpwehP:t:F:Cu:an:N:";
static const struct option words[] = {
    {"doctor", no_argument, NULL, DOCTOR},
    {"explain", no_argument, NULL, EXPLAIN},
    {"version", no_argument, NULL, 'v'},
    {"build", no_argument, NULL, 'b'},
    {"system", no_argument, NULL, 's'},
    {"devices", no_argument, NULL, 'd'},
    {"config", no_argument, NULL, 'c'},
    {"full", no_argument, NULL, 'f'},
    {"context", no_argument, NULL, 'p'},
    {"worker", no_argument, NULL, 'w'},
    {"endpoint", no_argument, NULL, 'e'},
    {"markdown", no_argument, NULL, MARKDOWN},
    {"help", no_argument, NULL, 'h'},
    {"json", no_argument, NULL, JSON},
    {"peer", required_argument, NULL, 'P'},
    {"memory", required_argument, NULL, MEMORY},
    {"strict", no_argument, NULL, STRICT},
    {"timeout", required_argument, NULL, TIMEOUT},
    {"transport", required_argument, NULL, 't'},
    {"filter", required_argument, NULL, 'F'},
    {"comment-defaults", no_argument, NULL, 'C'},
    {"features", required_argument, NULL, 'u'},
    {0},
};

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

static bool *switch_of(options_t *options, int option)
{
    const struct {
        int option;
        bool *value;
    } switches[] = {
        {DOCTOR, &options->doctor}, {EXPLAIN, &options->explain},
        {'v', &options->version},   {'b', &options->build},
        {'s', &options->system},    {'d', &options->devices},
        {'c', &options->config},    {'f', &options->with_help},
        {'p', &options->context},   {'w', &options->worker},
        {'e', &options->endpoint},  {MARKDOWN, &options->markdown},
        {'h', &options->help},      {JSON, &options->json},
        {STRICT, &options->strict}, {'C', &options->comment_defaults},
    };
    for (size_t i = 0; i < sizeof(switches) / sizeof(*switches); i++)
        if (switches[i].option == option)
            return switches[i].value;
    return NULL;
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
        return (ucs_parse_time(argument, &options->timeout_ns) && options->timeout_ns) ||
               refuse("--timeout", argument, "a time above zero such as 5s");
    case 't':
        options->transport = argument;
        return true;
    case 'F':
        options->filter = argument;
        return true;
    default:
        if (switch_of(options, option))
            *switch_of(options, option) = true;
        return option != '?';
    }
}

bool options_parse(options_t *options, int argc, char **argv)
{
    *options = (options_t){.as_ucx_info = !strcmp(program_invocation_short_name, "ucx_info"),
                           .peer = ANY,
                           .from = ANY,
                           .to = ANY,
                           .features = UCP_FEATURE_TAG,
                           .timeout_ns = 20 * UCS_SECOND};
    for (int option; (option = getopt_long(argc, argv, letters, words, NULL)) != -1;)
        if (!take(options, option, optarg))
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
    return options->help || options->doctor || options->version || options->build ||
           options->system || options->devices || options->config || options->explain ||
           options->context || options->worker || options->endpoint || options->markdown;
}
