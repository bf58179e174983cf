/* Reading, changing and printing settings. */
#include "harness/harness.h"

#include <linux/capability.h>

#define ALONE .on = ON_DEFAULTS, .ranks = 1, .given = GIVEN_NOTHING

static ucp_config_t *read_config(const char *prefix, const char *file)
{
    ucp_config_t *config;
    CHECK_OK(ucp_config_read(prefix, file, &config));
    return config;
}

static const char *print_and_release(ucp_config_t *config, ucs_config_print_flags_t flags)
{
    FILE *stream = capture();
    ucp_config_print(config, stream, "The title", flags);
    ucp_config_release(config);
    return captured(stream);
}

static const char *values_of(ucp_config_t *config)
{
    return print_and_release(config, UCS_CONFIG_PRINT_CONFIG);
}

/* UCXX drops four characters of every line, and splits the rest at the first '='. */
TEST(config, values_print_as_bare_assignments, ALONE)
{
    const char *text = values_of(read_config(NULL, NULL));
    CHECK_CONTAINS(text, "UCX_TLS=all\n");
    for (const char *line = text; *line; line += strcspn(line, "\n") + 1) {
        size_t name_length = strcspn(line, "=#\n");
        CHECK(name_length > 4 && line[name_length] == '=');
    }
}

TEST(config, the_title_and_the_help_are_comments, ALONE)
{
    const char *text =
        print_and_release(read_config(NULL, NULL),
                          UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_HEADER | UCS_CONFIG_PRINT_DOC);
    CHECK_CONTAINS(text, "# The title\n");
    CHECK_CONTAINS(text, "\nUCX_TLS=all\n");
    CHECK(occurrences(text, "\n#") > occurrences(text, "\nUCX_"));
}

TEST(config, a_change_overrides_the_environment, ALONE, .env = "UCX_TLS=tcp UCX_SEG_SIZE=2M")
{
    CHECK_CONTAINS(values_of(read_config(NULL, NULL)), "UCX_TLS=tcp\n");

    ucp_config_t *config = read_config(NULL, NULL);
    CHECK_OK(ucp_config_modify(config, "TLS", "self"));
    CHECK_OK(ucp_config_modify(config, "SEG_SIZE", "3M"));
    CHECK_OK(ucp_config_modify(config, "NET_DEVICES", "lo"));
    CHECK_OK(ucp_config_modify(config, "RNDV_THRESH", "8192"));
    CHECK_OK(ucp_config_modify(config, "SOCKADDR_TLS_PRIORITY", "tcp"));
    const char *text = values_of(config);
    CHECK_CONTAINS(text, "UCX_TLS=self\n");
    CHECK_CONTAINS(text, "UCX_SEG_SIZE=3M\n");
}

TEST(config, a_prefixed_variable_wins, ALONE,
     .env = "UCX_TLS=tcp MPI_UCX_TLS=self UCX_NET_DEVICES=lo")
{
    const char *text = values_of(read_config("MPI", NULL));
    CHECK_CONTAINS(text, "TLS=self\n");
    CHECK_CONTAINS(text, "NET_DEVICES=lo\n");
    CHECK_CONTAINS(values_of(read_config("OSHMEM", NULL)), "TLS=tcp\n");
}

TEST(config, a_missing_file_is_ignored, ALONE)
{
    CHECK_CONTAINS(values_of(read_config(NULL, "/nonexistent/ucx.conf")), "UCX_TLS=all\n");
}

TEST(config, a_file_is_read_and_the_environment_wins, ALONE, .env = "UCX_NET_DEVICES=lo",
     .weft_only = true)
{
    FILE *file = capture();
    char path[32];
    fputs("# A comment\nUCX_TLS=tcp\nUCX_NET_DEVICES=eth7\n", file);
    fflush(file);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fileno(file));

    const char *text = values_of(read_config(NULL, path));
    CHECK_CONTAINS(text, "UCX_TLS=tcp\n");
    CHECK_CONTAINS(text, "UCX_NET_DEVICES=lo\n");
    fclose(file);
}

TEST(config, the_context_takes_a_copy, .on = ON_DEFAULTS, .given = GIVEN_NOTHING)
{
    ucp_config_t *config = read_config(NULL, NULL);
    ucp_params_t params = context_params();
    CHECK_OK(ucp_config_modify(config, "TLS", "tcp"));
    CHECK_OK(ucp_init(&params, config, &me.context));
    ucp_config_release(config);

    me.worker = new_worker();
    publish_address(me.worker);
    BARRIER();
    connect_all();
    ROUND_TRIP(SMALL);
    CHECK_CARRIED_BY("tcp", SMALL);
}

TEST(config, what_ucxx_sets_on_import_is_accepted, .on = ON_DEFAULTS,
     .env = "UCX_MEMTYPE_CACHE=n UCX_RNDV_THRESH=8192 UCX_RNDV_FRAG_MEM_TYPE=cuda "
            "UCX_MAX_RNDV_RAILS=1 UCX_CUDA_COPY_MAX_REG_RATIO=1.0")
{
    ROUND_TRIP(LARGE);
}

TEST(config, a_port_range_may_begin_among_the_privileged_ports, .on = ON_DEFAULTS,
     .given = GIVEN_NOTHING, .weft_only = true, .env = "UCX_TLS=tcp UCX_TCP_PORT_RANGE=1-65535")
{
    drop_capability(CAP_NET_BIND_SERVICE);
    start_worker();
    connect_all();
    ROUND_TRIP(SMALL);
}

TEST(config, a_bad_change_is_refused_by_name_and_changes_nothing, ALONE, .logs = true)
{
    static const char *const changes[][2] = {
        {"RNDV_THRESH", "large"}, {"RNDV_SCHEME", "pigeon"}, {"MEMTYPE_CACHE", "perhaps"}};
    ucp_config_t *config = read_config(NULL, NULL);
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        CHECK_STATUS(ucp_config_modify(config, changes[i][0], changes[i][1]),
                     UCS_ERR_INVALID_PARAM);
        CHECK_LOGGED(changes[i][0]);
    }
    CHECK(ucp_config_modify(config, "NO_SUCH_SETTING", "1") != UCS_OK);
    CHECK_CONTAINS(values_of(config), "UCX_RNDV_SCHEME=auto\n");
}

TEST(config, a_bad_variable_stops_the_start_by_name, ALONE, .logs = true,
     .env = "UCX_RNDV_THRESH=large")
{
    ucp_config_t *config;
    CHECK_STATUS(ucp_config_read(NULL, NULL, &config), UCS_ERR_INVALID_PARAM);
    CHECK_LOGGED("RNDV_THRESH");

    ucp_params_t params = context_params();
    ucp_context_h context;
    CHECK_STATUS(ucp_init(&params, NULL, &context), UCS_ERR_INVALID_PARAM);
    CHECK_LOGGED("RNDV_THRESH");
}

TEST(config, a_near_miss_gets_a_suggestion, .on = ON_DEFAULTS, .ranks = 1, .logs = true,
     .env = "UCX_RNDV_TRESH=8K", .weft_only = true)
{
    CHECK_LOGGED("UCX_RNDV_THRESH");
}

TEST(config, a_list_of_no_known_transport_stops_the_start, ALONE, .logs = true,
     .env = "UCX_TLS=pigeon")
{
    ucp_params_t params = context_params();
    ucp_context_h context;
    CHECK(ucp_init(&params, NULL, &context) != UCS_OK);
    CHECK_LOGGED("pigeon");
}
