#include "capture.h"

#include "ucs/config/settings_names.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int captured;
static off_t taken;

void capture_descriptor(int fd)
{
    captured = memfd_create("captured", MFD_CLOEXEC);
    taken = 0;
    cr_assert_eq(fcntl(captured, F_SETFL, O_APPEND), 0);
    cr_assert_eq(dup2(captured, fd), fd);
}

void capture_start(void)
{
    ucs_setting_verdict_t verdict;
    for (size_t position = 0; ucs_setting_judge_next_variable(&position, &verdict); position--)
        cr_assert_eq(unsetenv(verdict.name), 0);
    capture_descriptor(STDERR_FILENO);
}

const char *capture_take(void)
{
    static char text[1 << 16];
    ssize_t length = pread(captured, text, sizeof(text) - 1, taken);
    cr_assert_geq(length, 0);
    text[length] = '\0';
    taken += length;
    return text;
}

void capture_expect(const char *text)
{
    const char *output = capture_take();
    cr_expect_not_null(strstr(output, text), "wanted \"%s\" in \"%s\"", text, output);
}
