#include "files.h"

#include "ucs/text.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *first_line(line_t line, const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof(path), format, arguments);
    va_end(arguments);

    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, sizeof(line_t), file))
        line[0] = '\0';
    if (file)
        fclose(file);
    return ucs_trim(line);
}

const char *keyed_line(line_t line, const char *path, const char *key, const char *otherwise)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return otherwise;
    const char *found = NULL;
    while (!found && fgets(line, sizeof(line_t), file)) {
        char *value = line;
        if (!strcmp(ucs_trim(strsep(&value, ":")), key) && value)
            found = ucs_trim(value);
    }
    fclose(file);
    return found ?: otherwise;
}

glob_t matching_paths(const char *format, ...)
{
    char pattern[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(pattern, sizeof(pattern), format, arguments);
    va_end(arguments);

    glob_t paths = {0};
    glob(pattern, 0, NULL, &paths);
    return paths;
}

bool exists(const char *pattern)
{
    glob_t paths = matching_paths("%s", pattern);
    bool any = paths.gl_pathc;
    globfree(&paths);
    return any;
}
