#include "capture.h"
#include "ucp/context/config.h"
#include "ucs/compiler.h"
#include "ucs/config/settings_file.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static ucs_settings_t settings;
static char folder[] = "/tmp/weft-files-XXXXXX";

TestSuite(settings_syntax, .init = capture_start);

static ucs_status_t parse_bytes(const char *prefix, const void *bytes, size_t length)
{
    ucs_settings_init(&settings);
    return ucs_settings_parse(&settings, &(ucs_settings_reader_t){.prefix = prefix}, "a.conf",
                              bytes, length);
}

static ucs_status_t parse(const char *text)
{
    return parse_bytes(NULL, text, strlen(text));
}

Test(settings_syntax, a_file_means_the_same_however_it_was_saved)
{
    static const char *const forms[] = {
        "UCX_RNDV_THRESH=3K\nWEFT_SOCKET_DIR=/run/a#1\n",
        "\ufeffUCX_RNDV_THRESH=3K\r\nWEFT_SOCKET_DIR=/run/a#1\r\n\x1a",
        "UCX_RNDV_THRESH=3K\rWEFT_SOCKET_DIR=/run/a#1",
        "\n \n\tucx_rndv_thresh\t= 3 kb \n\n  Socket_Dir = '/run/a#1'\n\n",
        "\"UCX_RNDV_THRESH\" = \"3K\"\nWEFT_SOCKET_DIR\u00a0=\u00a0\u201c/run/a#1\u201d\n",
        "; it's a note\nUCX_RNDV_THRESH=3K # don't\nWEFT_SOCKET_DIR=\"/run/a#1\" ; \"why\"\n",
        "export UCX_RNDV_THRESH=3K;\nexport  WEFT_SOCKET_DIR=/run/a#1\n",
        "[Site: a=b] # note\nUCX_RNDV_THRESH: intra:3K\nWEFT_SOCKET_DIR : /run/a#1\n",
        "# caf\xe9\nUCX_RNDV_THRESH=1\nUCX_RNDV_THRESH=3K\n\ufeffWEFT_SOCKET_DIR=/run/a#1\n",
    };
    for (size_t i = 0; i < countof(forms); i++) {
        cr_expect_eq(parse(forms[i]), UCS_OK, "form %zu", i);
        cr_expect_eq(settings.rndv_thresh_intra, 3072, "form %zu", i);
        cr_expect_str_eq(settings.socket_dir, "/run/a#1", "form %zu", i);
    }
    cr_expect_eq(parse("SOCKET_DIR='/a ;b #c'"), UCS_OK);
    cr_expect_str_eq(settings.socket_dir, "/a ;b #c");
    cr_expect_eq(parse_bytes(NULL, NULL, 0), UCS_OK);
    cr_expect_str_empty(capture_take());
}

Test(settings_syntax, utf16_is_read_in_both_byte_orders)
{
    uint16_t wide[] = u"\ufeffSOCKET_DIR=/caf\u00e9\r\n";
    for (int order = 0; order < 2; order++) {
        cr_expect_eq(parse_bytes(NULL, wide, sizeof(wide) - sizeof(*wide)), UCS_OK);
        cr_expect_str_eq(settings.socket_dir, "/caf\u00e9");
        for (size_t i = 0; i < countof(wide); i++)
            wide[i] = __builtin_bswap16(wide[i]);
    }
    cr_expect_eq(parse_bytes(NULL, wide + 1, 8), UCS_ERR_INVALID_PARAM);
    capture_expect("a.conf is not text; save it as UTF-8");
}

Test(settings_syntax, every_error_has_its_file_and_line)
{
    cr_expect_eq(parse("# note\r\n\r\nrndv_thresh=big\rWEFT_STATS y\n=1\n"), UCS_ERR_INVALID_PARAM);
    const char *messages = capture_take();
    cr_expect(strstr(messages, "a.conf:3: UCX_RNDV_THRESH cannot be 'big': it takes a size"));
    cr_expect(strstr(messages, "a.conf:4 is not a valid NAME=value line: 'WEFT_STATS y'"));
    cr_expect(strstr(messages, "a.conf:5 is not a valid"));
}

Test(settings_syntax, an_odd_name_is_only_warned_of)
{
    cr_expect_eq(parse("UCX_RC_TIMEOUT=1s\nUCX_TSL=sm\nCOLOUR=red\nUCX_CONFIG_DIR=/\nSTATS=y\n"),
                 UCS_OK);
    cr_expect(settings.stats);
    const char *messages = capture_take();
    cr_expect_null(strstr(messages, "a.conf:1"));
    cr_expect(strstr(messages, "a.conf:2: UCX_TSL is not a setting; did you mean UCX_TLS?"));
    cr_expect(strstr(messages, "a.conf:3: COLOUR is not a setting; weft_info -f lists them"));
    cr_expect(strstr(messages, "a.conf:4: UCX_CONFIG_DIR counts only in the environment"));

    setenv("UCX_WARN_UNUSED_ENV_VARS", "n", 1);
    cr_expect_eq(parse("UCX_TSL=sm"), UCS_OK);
    cr_expect_str_empty(capture_take());
}

Test(settings_syntax, a_prefixed_name_wins_for_its_program_only)
{
    static const char text[] = "mpi_ucx_tls=sm\nUCX_OSHMEM_TLS=self\nUCX_TLS=tcp\n";
    static const char *const cases[][2] = {{"MPI", "sm"}, {"OSHMEM", "self"}, {NULL, "tcp"}};
    for (size_t i = 0; i < countof(cases); i++) {
        cr_expect_eq(parse_bytes(cases[i][0], text, strlen(text)), UCS_OK);
        cr_expect_str_eq(settings.tls.names[0], cases[i][1]);
    }
    cr_expect_str_empty(capture_take());
}

Test(settings_syntax, a_condition_governs_the_rest_of_its_section)
{
    cr_expect_eq(parse("[a]\nIB_SL=1\nCPU model=Vera\nIB_SL=2\nTLS=\n"
                       "[b]\ncpu vendor=*\nProduct name=*\nIB_GID_INDEX=3\n"
                       "[c]\nCPU vendor=Nobody\nProduct name=*\nIB_GID_INDEX=4\n"),
                 UCS_OK);
    cr_expect(settings.ib_service_level == 1 && settings.ib_gid_index == 3);
    cr_expect_str_empty(capture_take());
}

static void enter_folder(void)
{
    capture_start();
    umask(022);
    cr_assert(mkdtemp(folder) && !chdir(folder));
    cr_assert(!mkdir("home", 0700) && !mkdir("home/.config", 0700) && !mkdir("site", 0700));
    setenv("HOME", "home", 1);
    setenv("UCX_CONFIG_DIR", "site", 1);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

TestSuite(settings_files, .init = enter_folder, .fini = remove_folder);

static void write_file(const char *path, const char *name, int value)
{
    FILE *file = fopen(path, "w");
    cr_assert_not_null(file);
    fprintf(file, "%s=%d\n", name, value);
    fclose(file);
}

static ucs_status_t read_config(const char *programs_file)
{
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(NULL, programs_file, &config);
    if (status == UCS_OK) {
        settings = *ucp_config_settings(config);
        ucp_config_release(config);
    }
    return status;
}

Test(settings_files, each_place_overrides_those_before_it)
{
    static const char *const places[] = {"home/ucx.conf", "home/.config/weft.conf",
                                         "site/ucx.conf", "ucx.conf",
                                         "users.conf",    "programs.conf"};
    for (int i = 0; i < (int)countof(places); i++) {
        write_file(places[i], "UCX_IB_SL", i);
        if (!strcmp(places[i], "users.conf"))
            setenv("WEFT_CONFIG_FILE", places[i], 1);
        cr_assert_eq(read_config("programs.conf"), UCS_OK);
        cr_expect_eq(settings.ib_service_level, i, "%s", places[i]);
    }
    setenv("UCX_IB_SL", "9", 1);
    cr_assert_eq(read_config("programs.conf"), UCS_OK);
    cr_expect_eq(settings.ib_service_level, 9);
    cr_expect_str_empty(capture_take());
}

Test(settings_files, a_slip_is_reported_once)
{
    write_file("ucx.conf", "UCX_IB_GID_INDX", 1);
    cr_expect_eq(read_config(NULL), UCS_OK);
    capture_expect("./ucx.conf:1: UCX_IB_GID_INDX is not a setting; did you mean UCX_IB_GID_INDEX");
    cr_expect_eq(read_config(NULL), UCS_OK);
    cr_expect_str_empty(capture_take());
}

Test(settings_files, what_is_not_a_file_holds_nothing_up)
{
    cr_assert(!mkfifo("ucx.conf", 0600) && !mkdir("home/ucx.conf", 0700));
    cr_expect_eq(read_config(NULL), UCS_OK);
    capture_expect("passing over the settings file home/ucx.conf: Is a directory");
    cr_expect_eq(read_config("/dev/zero"), UCS_OK);
    capture_expect("/dev/zero is a device");
    cr_expect_eq(read_config("/dev/null"), UCS_OK);
    cr_expect_str_empty(capture_take());
}

Test(settings_files, a_file_over_the_limit_is_refused)
{
    write_file("huge.conf", "UCX_IB_SL", 1);
    cr_assert(!truncate("huge.conf", (off_t)1 << 32));
    cr_expect_eq(read_config("huge.conf"), UCS_ERR_EXCEEDS_LIMIT);
    capture_expect("huge.conf is longer than the limit of 1 MiB");
}

Test(settings_files, the_file_that_a_user_names_must_exist)
{
    setenv("WEFT_CONFIG_FILE", "absent.conf", 1);
    cr_expect_eq(read_config(NULL), UCS_ERR_IO_ERROR);
    capture_expect("cannot read the settings file absent.conf: No such file");
}
