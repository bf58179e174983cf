/* docs/settings.md, written from the settings table. */
#include "reports.h"

#include "ucs/settings_table.h"

static const char introduction[] =
    "<!-- Written by `weft_info --markdown` from src/ucs/settings_table.c. Do not edit. -->\n"
    "# Settings\n"
    "\n"
    "Settings are environment variables. Those that UCX has keep its names and meanings, and "
    "Weft's\n"
    "own begin with `WEFT_`. `weft_info -c` prints the values in force, and `weft_info -f` adds "
    "help.\n"
    "\n"
    "```sh\n"
    "UCX_TLS=sm,self UCX_RNDV_THRESH=64K weft_info -c\n"
    "```\n"
    "\n"
    "## Sources\n"
    "\n"
    "Each source overrides the ones before it.\n"
    "\n"
    "1. The default.\n"
    "2. The file that a program names to `ucp_config_read`: `NAME=value` lines and `#` comments.\n"
    "3. The variable, such as `UCX_TLS`.\n"
    "4. The variable with the prefix that a program gives to `ucp_config_read`. Open MPI's is "
    "`MPI`,\n"
    "   so it reads `UCX_MPI_TLS` and then `MPI_UCX_TLS`. UCX reads only the second form.\n"
    "5. `ucp_config_modify`, which takes names without their `UCX_` or `WEFT_`.\n"
    "\n"
    "## Values\n"
    "\n"
    "Quotes and spaces around a value are ignored. So is case, except in paths and device names.\n"
    "\n"
    "| Kind | Forms |\n"
    "|---|---|\n"
    "| Switch | `y`, `yes`, `on`, `true`, `1`; `n`, `no`, `off`, `false`, `0` |\n"
    "| Size | `8192`, `8k`, `8 KB`, `8KiB`, `1.5M`. K, M, G and T are powers of 1024. |\n"
    "| Time | `20s`, `500ms`, `100us`, `2m`, `1h`. A bare number is in seconds. |\n"
    "| List | `a,b` allows those, and `^a,b` all others. `eth[0-3]` is a range. A list holds up to "
    "64 names of up to 31 bytes. |\n"
    "\n"
    "A bad value makes `ucp_config_read` or `ucp_config_modify` fail, with a message that names "
    "the\n"
    "setting and what it takes. UCX's other settings, such as `UCX_ZCOPY_THRESH` and\n"
    "`UCX_RC_TIMEOUT`, are accepted and have no effect; `weft_info -c` lists those that are set.\n"
    "A variable that is nearly the name of a setting gets one warning, with a suggestion.\n"
    "\n"
    "## Reference\n"
    "\n"
    "| Name | Default | Takes | Meaning |\n"
    "|---|---|---|---|\n";

bool report_settings_page(void)
{
    fputs(introduction, stdout);
    for (const ucs_setting_t *setting = ucs_settings_table; setting->name; setting++) {
        const char *tick = *setting->default_value ? "`" : "";
        printf("| `%s` | %s%s%s | %s | %s |\n", setting->name, tick, setting->default_value, tick,
               setting->type->takes, setting->help);
    }
    return true;
}
