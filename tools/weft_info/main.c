/* weft_info: what this Weft is, what it can use here, how it is set, and what is wrong. */
#include "reports.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    EXIT_USAGE = 2
};

static json_t *document; /* null unless --json is given */

void add_report(const char *key, json_t *report)
{
    json_object_set_new(document, key, report);
}

json_t *begin_report(const char *key)
{
    if (document)
        add_report(key, json_object());
    return json_object_get(document, key);
}

int main(int argc, char **argv)
{
    options_t options;
    if (!options_parse(&options, argc, argv)) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }

    bool ok = true;
    if (options.json)
        document = json_object();
    if (options.help)
        fputs(usage, stdout);
    if (options.version)
        report_version(&options);
    if (options.build)
        report_build(&options);
    if (options.system)
        report_system(&options);
    if (options.top || options.requests)
        ok &= report_live(&options);
    /* The doctor forks, so it goes before any report that starts a driver or the log. */
    if (options.doctor)
        ok &= report_health(&options);
    if (options.devices)
        ok &= report_transports(&options);
    if (options.config)
        ok &= report_settings(&options);
    if (options.explain)
        ok &= report_paths(&options);
    if (options.context || options.worker || options.endpoint)
        ok &= report_objects(&options);
    if (options.markdown)
        ok &= report_settings_page();
    if (options.json)
        json_print(document, JSON_INDENT(2));

    if (fflush(stdout) != 0 || ferror(stdout)) {
        perror("weft_info: cannot write the output");
        ok = false;
    }
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
