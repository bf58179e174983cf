/* Settings, by name and value, from the environment, and from a file. What was accepted must print
 * as text that reads back the same. Nothing is done with the values, some of which are paths. */
#include "harness/fuzz.h"

#include "ucs/config/settings_file.h"
#include "ucs/config/settings_names.h"
#include "ucs/config/settings_table.h"

#include <stdlib.h>
#include <unistd.h>

#define PREFIX "OMPI"

/* The first byte. */
typedef enum {
    BY_NAME,
    BY_ENVIRONMENT,
    BY_FILE,
    SOURCE_COUNT
} source_t;

void target_init(void)
{
}

static void seed_line(source_t source, const char *name, const char *value)
{
    seed_number(source, 1);
    seed_bytes(name, strlen(name));
    seed_bytes("=", 1);
    seed_bytes(value, strlen(value));
    seed_end();
}

void target_seeds(void)
{
    static const char *const lines[][2] = {
        {"tls", "^sm, tcp:aux,\\rc"},
        {"UCX_NET_DEVICES", "mlx5_0:1,eth0"},
        {"UCX_RNDV_THRESH", "intra:1.5kb,inter:auto"},
        {"UCX_TCP_PORT_RANGE", "7000-7010"},
        {"UCX_KEEPALIVE_INTERVAL", "2.5ms"},
        {"UCX_IB_PKEY", "0x8001"},
        {"UCX_LOG_FILE", "log.%h.%p"},
        {"WEFT_SOCKET_DIR", "/run/weft/"},
        {"UCX_RC_MLX5_TX_QUEUE_LEN", "8"},
        {"UCX_TSL", "sm"},
        {PREFIX "_UCX_TLS", "'sm' ; why\nUCX_" PREFIX "_TLS: \u201ctcp\u201d"},
        {"\ufeff[AMD]\nCPU vendor", "A*\nProduct name=?\nCPU model=[a-z]\nexport UCX_TLS=sm;"},
        {"# A comment\n[section]\n\n  UCX_TLS ", " tcp\r\nWEFT_STATS=y\n"},
    };
    for (source_t source = 0; source < SOURCE_COUNT; source++) {
        for (const ucs_setting_t *setting = ucs_settings_table; setting->name; setting++)
            seed_line(source, setting->name, setting->default_value);
        for (size_t i = 0; i < countof(lines); i++)
            seed_line(source, lines[i][0], lines[i][1]);
    }
    seed_number(BY_FILE, 1);
    seed_bytes(u"\ufeffUCX_TLS=sm\r\n", 26);
    seed_end();
}

static void witness(const char *path, unsigned line, const char *name, ucs_line_fate_t fate)
{
    CHECK(line && strlen(name) < UCS_SETTING_NAME_MAX);
}

static void read_as_variable(ucs_settings_t *settings, char *line)
{
    char **real = environ, *only[] = {line, NULL};
    environ = only;
    ucs_settings_read_environment(settings, PREFIX);
    environ = real;
}

static void set_by_name(ucs_settings_t *settings, char *line)
{
    ucs_settings_t before;
    memcpy(&before, settings, sizeof(before));
    const char *name = strsep(&line, "=");
    if (ucs_settings_set(settings, name, line ?: "") != UCS_OK)
        CHECK(!memcmp((char *)&before, (char *)settings, sizeof(before)));
}

static void check_round_trip(const ucs_settings_t *settings)
{
    ucs_settings_t copy = *settings;
    for (const ucs_setting_t *setting = ucs_settings_table; setting->name; setting++) {
        char text[UCS_SETTING_TEXT_MAX], again[UCS_SETTING_TEXT_MAX];
        setting->type->print((const char *)settings + setting->offset, text);
        if (strcmp(text, setting->default_value) == 0)
            continue;
        CHECK(!strchr(text, '\n') && ucs_settings_set(&copy, setting->name, text) == UCS_OK);
        setting->type->print((const char *)&copy + setting->offset, again);
        CHECK(strcmp(text, again) == 0);
    }
}

void target_run(input_t *input)
{
    ucs_settings_t settings;
    ucs_settings_init(&settings);
    source_t source = take(input, 1) % SOURCE_COUNT;
    char *line = strndup((const char *)input->bytes, input->length);
    if (source == BY_FILE)
        ucs_settings_parse(&settings, &(ucs_settings_reader_t){PREFIX, .witness = witness}, "input",
                           input->bytes, input->length);
    else if (source == BY_ENVIRONMENT)
        read_as_variable(&settings, line);
    else
        set_by_name(&settings, line);
    free(line);
    check_round_trip(&settings);
}
