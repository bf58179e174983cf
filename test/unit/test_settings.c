#include "capture.h"
#include "ucp/context/config.h"
#include "ucs/compiler.h"
#include "ucs/config/settings_names.h"
#include "ucs/log/log.h"

#include <criterion/criterion.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static ucp_config_t *config;

static void release_config(void)
{
    ucp_config_release(config);
    config = NULL;
}

TestSuite(settings, .init = capture_start, .fini = release_config);

static ucs_status_t try_read(const char *prefix, const char *path)
{
    release_config();
    return ucp_config_read(prefix, path, &config);
}

static const ucs_settings_t *read_config(const char *prefix)
{
    cr_assert_eq(try_read(prefix, NULL), UCS_OK);
    return ucp_config_settings(config);
}

static ucs_status_t try_read_file(const char *contents)
{
    char path[] = "/tmp/weft-settings-XXXXXX";
    int fd = mkstemp(path);
    cr_assert_gt(dprintf(fd, "%s", contents), 0);
    close(fd);
    ucs_status_t status = try_read(NULL, path);
    unlink(path);
    return status;
}

/* Begins with a line break, so that every line can be searched for between two. */
static const char *printed(unsigned flags)
{
    static char text[1 << 14];
    FILE *stream = fmemopen(text, sizeof(text), "w");
    fputc('\n', stream);
    ucp_config_print(config, stream, "Title", (ucs_config_print_flags_t)flags);
    fclose(stream);
    return text;
}

static void expect_value(const char *name, const char *value)
{
    char line[256];
    snprintf(line, sizeof(line), "\n%s=%s\n", name, value);
    const char *text = printed(UCS_CONFIG_PRINT_CONFIG);
    cr_expect(strstr(text, line), "wanted%sin%s", line, text);
}

Test(settings, defaults_reach_their_fields)
{
    const ucs_settings_t *settings = read_config(NULL);
    cr_expect(settings->tls.exclude && settings->tls.count == 0);
    cr_expect(settings->net_devices.exclude && settings->net_devices.count == 0);
    cr_expect_eq(settings->rndv_thresh_intra, UCS_SIZE_AUTO);
    cr_expect_eq(settings->rndv_thresh_inter, UCS_SIZE_AUTO);
    cr_expect_eq(settings->rndv_scheme, UCS_RNDV_AUTO);
    cr_expect_eq(settings->keepalive_ns, 20000000000);
    cr_expect_eq(settings->connect_timeout_ns, 20000000000);
    cr_expect_eq(settings->cuda_ipc_cache_regions, 1024);
    cr_expect_eq(settings->unexpected_budget, 128 << 20);
    cr_expect(settings->memtype_cache && settings->cuda_ipc_cache && settings->idle_yield);
    cr_expect_not(settings->sm_allow_ptrace || settings->stats || settings->proto_info);
    cr_expect_str_empty(capture_take());
}

Test(settings, every_default_is_valid_and_prints_as_declared)
{
    read_config(NULL);
    for (const ucs_setting_t *setting = ucs_settings_table; setting->name; setting++) {
        expect_value(setting->name, setting->default_value);
        cr_expect_eq(ucp_config_modify(config, setting->name, setting->default_value), UCS_OK);
    }
}

Test(settings, values_mean_the_same_however_they_are_typed)
{
    static const char *const cases[][3] = {
        {"UCX_TLS", " \"SM, Self  tcp,\" ", "sm,self,tcp"},
        {"UCX_TLS", "\\rc_verbs,ud:aux", "rc_verbs,ud"},
        {"UCX_TLS", "^ tcp,^cma", "^tcp,cma"},
        {"UCX_TLS", "tcp,ALL", "all"},
        {"UCX_TLS", "sm,^tcp", "sm"},
        {"UCX_TLS", "all,^tcp", "^tcp"},
        {"UCX_TLS", "^tcp,all", "^tcp"},
        {"UCX_SOCKADDR_TLS_PRIORITY", "", ""},
        {"UCX_KEEPALIVE_INTERVAL", "auto", "20s"},
        {"UCX_KEEPALIVE_INTERVAL", "1e-3", "1ms"},
        {"UCX_CUDA_IPC_CACHE_MAX_REGIONS", "auto", "1024"},
        {"UCX_RNDV_THRESH", "-1", "inf"},
        {"UCX_IB_TRAFFIC_CLASS", "0x6a", "106"},
        {"UCX_IB_GID_INDEX", "inf", "auto"},
        {"UCX_IB_PKEY", "8001", "0x8001"},
        {"UCX_TCP_PORT_RANGE", "0-70000", "1024-65535"},
        {"UCX_PROTO_INFO", "tag?send", "y"},
        {"WEFT_UNEXPECTED_BUDGET", "Auto", "128M"},
        {"UCX_NET_DEVICES", "enP1s0,mlx5_[9-10]:1", "enP1s0,mlx5_9:1,mlx5_10:1"},
        {"UCX_NET_DEVICES", "", ""},
        {"UCX_NET_DEVICES", "^all", ""},
        {"UCX_RNDV_THRESH", "8 KiB", "8K"},
        {"UCX_RNDV_THRESH", "Inter: 1m, intra:inf", "intra:inf,inter:1M"},
        {"UCX_RNDV_THRESH", "intra:0,4k", "intra:0,inter:4K"},
        {"UCX_RNDV_THRESH", "inter:4k", "intra:auto,inter:4K"},
        {"UCX_RNDV_SCHEME", "PUT_ZCOPY", "put_zcopy"},
        {"UCX_RNDV_SCHEME", "rkey_ptr", "get_zcopy"},
        {"UCX_RNDV_SCHEME", "am", "copy"},
        {"UCX_RNDV_SCHEME", "get_ppln", "copy"},
        {"UCX_MEMTYPE_CACHE", "No", "n"},
        {"UCX_MEMTYPE_CACHE", "try", "y"},
        {"UCX_PROTO_INFO", "used", "y"},
        {"UCX_PROTO_INFO", "auto", "n"},
        {"UCX_TCP_PORT_RANGE", "5000 - 5100", "5000-5100"},
        {"UCX_TCP_PORT_RANGE", "65535", "65535"},
        {"UCX_KEEPALIVE_INTERVAL", "inf", "inf"},
        {"UCX_CUDA_IPC_CACHE_MAX_REGIONS", "INF", "inf"},
        {"UCX_LOG_LEVEL", "Warning", "warn"},
        {"UCX_SEG_SIZE", "2M", "2M"},
        {"WEFT_STATS", "TRUE", "y"},
        {"WEFT_SOCKET_DIR", "'/run/My Job'", "/run/My Job"},
    };
    for (size_t i = 0; i < countof(cases); i++) {
        setenv(cases[i][0], cases[i][1], 1);
        read_config(NULL);
        expect_value(cases[i][0], cases[i][2]);
    }
    cr_expect_str_empty(capture_take());
}

Test(settings, pairs_reach_both_fields)
{
    setenv("UCX_RNDV_THRESH", "intra:1,inter:2", 1);
    setenv("UCX_TCP_PORT_RANGE", "3-4", 1);
    const ucs_settings_t *settings = read_config(NULL);
    cr_expect(settings->rndv_thresh_intra == 1 && settings->rndv_thresh_inter == 2);
    cr_expect(settings->tcp_port_first == 3 && settings->tcp_port_last == 4);
}

Test(settings, a_bad_value_is_explained_and_changes_nothing)
{
    static char huge[1 << 16];
    memset(huge, 'x', sizeof(huge) - 1);
    const char *const cases[][2] = {
        {"UCX_TLS", ""},
        {"UCX_TLS", "sm\ntcp"},
        {"UCX_TLS", "\"sm,tcp"},
        {"UCX_TLS", huge},
        {"UCX_NET_DEVICES", "a_name_that_is_32_characters_long"},
        {"UCX_NET_DEVICES", "eth[0-64]"},
        {"UCX_NET_DEVICES", "eth[1"},
        {"UCX_RNDV_THRESH", "-8K"},
        {"UCX_RNDV_THRESH", "near:1"},
        {"UCX_RNDV_THRESH", "1,024"},
        {"UCX_RNDV_SCHEME", "fast"},
        {"UCX_MEMTYPE_CACHE", "maybe"},
        {"UCX_TCP_PORT_RANGE", "9-8"},
        {"UCX_TCP_PORT_RANGE", "65536"},
        {"UCX_KEEPALIVE_INTERVAL", "0"},
        {"UCX_LOG_LEVEL", "print"},
        {"UCX_SEG_SIZE", "invalid-size"},
        {"WEFT_UNEXPECTED_BUDGET", "plenty"},
        {"WEFT_SOCKET_DIR", huge + sizeof(huge) - 1 - UCS_SOCKET_DIR_MAX},
    };
    read_config(NULL);
    for (size_t i = 0; i < countof(cases); i++) {
        const ucs_setting_t *setting = ucs_setting_find(cases[i][0]);
        cr_expect_eq(ucp_config_modify(config, setting->name, cases[i][1]), UCS_ERR_INVALID_PARAM,
                     "case %zu", i);
        const char *message = capture_take();
        cr_expect(strstr(message, setting->name) && strstr(message, setting->type->takes), "%s",
                  message);
        expect_value(setting->name, setting->default_value);
    }
}

Test(settings, the_longest_list_prints_whole)
{
    setenv("UCX_NET_DEVICES", "^a_name_of_thirty_one_letters_[10-73]", 1);
    cr_expect_eq(read_config(NULL)->net_devices.count, UCS_NAME_LIST_MAX);
    cr_expect(strstr(printed(UCS_CONFIG_PRINT_CONFIG), ",a_name_of_thirty_one_letters_73\n"));
}

Test(settings, one_read_reports_every_bad_variable)
{
    setenv("UCX_MPI_RNDV_THRESH", "big", 1);
    setenv("WEFT_STATS", "2", 1);
    cr_expect_eq(try_read("MPI", NULL), UCS_ERR_INVALID_PARAM);
    cr_expect_null(config);
    const char *messages = capture_take();
    cr_expect(strstr(messages, "UCX_MPI_RNDV_THRESH cannot be 'big'"));
    cr_expect(strstr(messages, "WEFT_STATS cannot be '2'"));
}

Test(settings, a_prefixed_variable_wins_for_its_prefix_only)
{
    setenv("UCX_TLS", "tcp", 1);
    setenv("UCX_MPI_TLS", "sm", 1);
    setenv("OSHMEM_UCX_TLS", "self", 1);
    cr_expect_str_eq(read_config("MPI")->tls.names[0], "sm");
    cr_expect_str_eq(read_config("OSHMEM")->tls.names[0], "self");
    cr_expect_str_eq(read_config("OTHER")->tls.names[0], "tcp");
    cr_expect_str_eq(read_config("")->tls.names[0], "tcp");
    cr_expect_str_empty(capture_take());
}

Test(settings, the_environment_wins_over_a_file)
{
    setenv("UCX_TLS", "tcp", 1);
    cr_assert_eq(try_read_file("# note\r\n\nUCX_TLS=sm\n seg_size = \"3M\"\r\nUCX_IB_SL=1"),
                 UCS_OK);
    expect_value("UCX_TLS", "tcp");
    expect_value("UCX_SEG_SIZE", "3M");
}

Test(settings, a_file_may_be_absent_but_not_broken)
{
    cr_expect_eq(try_read(NULL, "/nonexistent/weft.conf"), UCS_OK);
    cr_expect_eq(try_read(NULL, "/"), UCS_ERR_IO_ERROR);
    capture_expect("Is a directory");
    cr_expect_eq(try_read_file("TLS=sm\nTLS\n"), UCS_ERR_INVALID_PARAM);
    capture_expect(":2 is not a valid NAME=value line");
}

Test(settings, modify_takes_the_names_that_clients_pass)
{
    static const char *const cases[][2] = {{"SEG_SIZE", "3M"},
                                           {"SOCKADDR_TLS_PRIORITY", "sockcm"},
                                           {"RNDV_FRAG_MEM_TYPE", "cuda"},
                                           {"MAX_RNDV_RAILS", "1"},
                                           {"IB_GID_INDEX", "3"},
                                           {"CUDA_COPY_MAX_REG_RATIO", "1.0"},
                                           {" stats ", "y"}};
    read_config(NULL);
    for (size_t i = 0; i < countof(cases); i++)
        cr_expect_eq(ucp_config_modify(config, cases[i][0], cases[i][1]), UCS_OK, "%s",
                     cases[i][0]);
    expect_value("UCX_SEG_SIZE", "3M");
    expect_value("WEFT_STATS", "y");
    cr_expect_str_empty(capture_take());
}

Test(settings, modify_refuses_other_names)
{
    read_config(NULL);
    cr_expect_eq(ucp_config_modify(config, "RNDV_THRES", "1"), UCS_ERR_INVALID_PARAM);
    capture_expect("did you mean UCX_RNDV_THRESH?");
    cr_expect_eq(ucp_config_modify(config, "", "1"), UCS_ERR_INVALID_PARAM);
    capture_expect("there is no setting ''; weft_info -f lists them");
}

Test(settings, modify_sets_the_log_level_of_the_process)
{
    read_config(NULL);
    cr_assert_eq(ucp_config_modify(config, "LOG_LEVEL", "info"), UCS_OK);
    read_config(NULL);
    cr_expect(ucs_log_enabled(UCS_LOG_LEVEL_INFO));
}

Test(settings, a_file_or_a_change_moves_the_log_of_the_process)
{
    char path[] = "/tmp/weft-log-XXXXXX", line[64], logged[256] = "";
    int fd = mkstemp(path);
    snprintf(line, sizeof(line), "UCX_LOG_FILE=%s\n", path);
    cr_assert_eq(try_read_file(line), UCS_OK);
    ucs_error("to the file");
    cr_assert_eq(ucp_config_modify(config, "LOG_FILE", "stderr"), UCS_OK);
    ucs_error("to the stream");
    unlink(path);
    cr_expect(read(fd, logged, sizeof(logged) - 1) > 0 && strstr(logged, "to the file"));
    cr_expect_null(strstr(logged, "to the stream"));
    capture_expect("to the stream");
}

Test(settings, null_arguments_get_a_message)
{
    cr_expect_eq(ucp_config_read(NULL, NULL, NULL), UCS_ERR_INVALID_PARAM);
    capture_expect("config_p is NULL");
    read_config(NULL);
    cr_expect_eq(ucp_config_modify(config, "TLS", NULL), UCS_ERR_INVALID_PARAM);
    capture_expect("value is NULL");
    ucp_config_print(NULL, stdout, NULL, UCS_CONFIG_PRINT_CONFIG);
    capture_expect("config is NULL");
}

Test(settings, names_are_told_apart)
{
    static const struct {
        const char *name;
        ucs_setting_kind_t kind;
        const char *meant;
    } cases[] = {
        {"UCX_TLS", UCS_SETTING_ACTIVE, ""},
        {"UCX_SEG_SIZE", UCS_SETTING_NO_EFFECT, ""},
        {"UCX_PROTO_ENABLE", UCS_SETTING_NO_EFFECT, ""},
        {"UCX_RC_MLX5_SEG_SIZE", UCS_SETTING_NO_EFFECT, ""},
        {"UCX_MPI_TLS", UCS_SETTING_PREFIXED, "UCX_TLS"},
        {"MPI_UCX_TLS", UCS_SETTING_PREFIXED, "UCX_TLS"},
        {"UCX_TSL", UCS_SETTING_MISSPELT, "UCX_TLS"},
        {"WEFT_TLS", UCS_SETTING_MISSPELT, "UCX_TLS"},
        {"ucx_tls", UCS_SETTING_MISSPELT, "UCX_TLS"},
        {"UCX_TCP_PORT_RANG", UCS_SETTING_MISSPELT, "UCX_TCP_PORT_RANGE"},
        {"UCX_ZCOPY_TRESH", UCS_SETTING_MISSPELT, "UCX_ZCOPY_THRESH"},
        {"UCX_HOME", UCS_SETTING_UNKNOWN, ""},
        {"UCX_TOOLS", UCS_SETTING_UNKNOWN, ""},
    };
    for (size_t i = 0; i < countof(cases); i++) {
        ucs_setting_verdict_t verdict;
        ucs_setting_judge(cases[i].name, &verdict);
        cr_expect_eq(verdict.kind, cases[i].kind, "%s", cases[i].name);
        cr_expect_str_eq(verdict.meant, cases[i].meant);
    }
}

Test(settings, a_misspelt_variable_is_reported_once)
{
    setenv("UCX_NET_DEVICE", "lo", 1);
    read_config(NULL);
    capture_expect("UCX_NET_DEVICE is not a setting; did you mean UCX_NET_DEVICES?");
    read_config(NULL);
    cr_expect_str_empty(capture_take());
}

Test(settings, the_report_of_a_misspelling_can_be_turned_off)
{
    setenv("UCX_NET_DEVICE", "lo", 1);
    setenv("UCX_WARN_UNUSED_ENV_VARS", "n", 1);
    read_config(NULL);
    cr_expect_str_empty(capture_take());
}

/* UCXX splits every line at its '=', and throws on one that has none. */
Test(settings, plain_output_is_only_assignments)
{
    read_config(NULL);
    const char *line = printed(UCS_CONFIG_PRINT_CONFIG) + 1;
    for (const ucs_setting_t *setting = ucs_settings_table; setting->name; setting++) {
        cr_assert_eq(strcspn(line, "=\n"), strlen(setting->name));
        line = strchr(line, '\n') + 1;
    }
    cr_expect_str_empty(line);
}

Test(settings, flags_choose_what_is_printed)
{
    setenv("UCX_TLS", "sm", 1);
    read_config(NULL);
    cr_expect_str_eq(printed(UCS_CONFIG_PRINT_HEADER), "\n#\n# Title\n#\n");
    cr_expect(strstr(printed(UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_COMMENT_DEFAULT),
                     "\nUCX_TLS=sm\n# UCX_NET_DEVICES=all\n"));
    const char *with_help = printed(UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_DOC);
    cr_expect(strstr(with_help, "\n# Takes y or n. Default: n\nWEFT_STATS=n\n"));

    unsetenv("UCX_TLS");
    cr_assert_eq(try_read_file(with_help), UCS_OK, "the output must be a valid settings file");
    expect_value("UCX_TLS", "sm");
}

/* Builds only the letters of the locale, which few hosts have ready. */
static bool use_turkish_letters(void)
{
    char folder[] = "/tmp/weft-locale-XXXXXX", command[256];
    cr_assert(mkdtemp(folder));
    snprintf(command, sizeof(command),
             "printf 'LC_CTYPE\\ncopy \"tr_TR\"\\nEND LC_CTYPE\\n' |"
             "localedef -c -f ISO-8859-9 %s/letters >/dev/null 2>&1",
             folder);
    setenv("LOCPATH", folder, 1);
    bool in_use = system(command) != -1 && setlocale(LC_CTYPE, "letters");
    snprintf(command, sizeof(command), "rm -r %s", folder);
    cr_expect_eq(system(command), 0);
    return in_use;
}

Test(settings, are_read_alike_in_any_locale)
{
    if (!use_turkish_letters())
        cr_skip_test("the sources of locales are not installed");
    setenv("UCX_LOG_LEVEL", "diag", 1);
    setenv("UCX_TLS", "IB,tcp", 1);
    setenv("UCX_RNDV_THRESH", "INF", 1);
    cr_assert_eq(try_read_file("socket_dir=/\u00d6\n"), UCS_OK);
    expect_value("UCX_LOG_LEVEL", "diag");
    expect_value("UCX_TLS", "ib,tcp");
    expect_value("UCX_RNDV_THRESH", "inf");
    expect_value("WEFT_SOCKET_DIR", "/\u00d6");
    setlocale(LC_CTYPE, "C");
}
