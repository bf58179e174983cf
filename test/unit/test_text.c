#include "ucs/compiler.h"
#include "ucs/text.h"

#include <criterion/criterion.h>
#include <string.h>

Test(text, sizes_are_read_as_people_type_them)
{
    static const char *const spellings[] = {"8192", "8192b",   "8k",       "8K",       "8KB",
                                            "8 kb", "8KiB",    "8.K",      "008.000k", ".0078125M",
                                            "+8k",  "8.192e3", "81920E-1b"};
    for (size_t i = 0; i < countof(spellings); i++) {
        size_t size = 0;
        cr_expect(ucs_parse_size(spellings[i], &size) && size == 8192, "%s", spellings[i]);
    }
}

Test(text, a_bad_size_leaves_the_result_alone)
{
    static const char *const bad[] = {"",    ".",     "K",    "-8", "+",   "8Q",
                                      "8KK", "1.2.3", "0x10", "1e", "nan", "8 8"};
    for (size_t i = 0; i < countof(bad); i++) {
        size_t size = 7;
        cr_expect(!ucs_parse_size(bad[i], &size) && size == 7, "%s", bad[i]);
    }
}

Test(text, a_size_too_large_to_hold_is_infinite)
{
    static const char *const huge[] = {"-1", "16777216T", "18446744073709551614", "1e99999",
                                       "9999999999999999999999999999999999999999.9T"};
    for (size_t i = 0; i < countof(huge); i++) {
        size_t size = 0;
        cr_expect(ucs_parse_size(huge[i], &size) && size == UCS_SIZE_INF, "%s", huge[i]);
    }
}

Test(text, sizes_print_exactly_and_read_back)
{
    static const struct {
        size_t size;
        const char *text;
    } cases[] = {{0, "0"},
                 {1023, "1023"},
                 {1024, "1K"},
                 {8256, "8256"},
                 {3 << 19, "1536K"},
                 {3 << 20, "3M"},
                 {5UL << 30, "5G"},
                 {2048UL << 40, "2048T"},
                 {UCS_SIZE_AUTO - 1, "18446744073709551613"},
                 {UCS_SIZE_AUTO, "auto"},
                 {UCS_SIZE_INF, "inf"}};
    for (size_t i = 0; i < countof(cases); i++) {
        char text[UCS_QUANTITY_TEXT_MAX];
        size_t size = 1;
        cr_expect_str_eq(ucs_size_string(cases[i].size, text), cases[i].text);
        cr_expect(ucs_parse_size(text, &size) && size == cases[i].size, "%s", text);
    }
}

Test(text, times_are_read_and_printed)
{
    static const char *const cases[][2] = {
        {"20", "20s"},  {"20000000.00us", "20s"}, {"1.5 S", "1500ms"},
        {"2min", "2m"}, {"120m", "2h"},           {"0.0000000019", "1ns"},
        {"INF", "inf"}, {"9999999h", "inf"},      {"1.1ms", "1100us"}};
    uint64_t ns;
    for (size_t i = 0; i < countof(cases); i++) {
        char text[UCS_QUANTITY_TEXT_MAX];
        cr_assert(ucs_parse_time(cases[i][0], &ns), "%s", cases[i][0]);
        cr_expect_str_eq(ucs_time_string(ns, text), cases[i][1]);
    }
    cr_expect(ucs_parse_time("3ms", &ns) && ns == 3000000);
    cr_expect_not(ucs_parse_time("3K", &ns));
}

Test(text, numbers_respect_their_limit)
{
    uint64_t number;
    cr_expect(ucs_parse_number("65535", UINT16_MAX, &number) && number == 65535);
    cr_expect_not(ucs_parse_number("65536", UINT16_MAX, &number));
    cr_expect_not(ucs_parse_number("18446744073709551616", UINT64_MAX, &number));
    cr_expect_not(ucs_parse_number("", UINT64_MAX, &number));
    cr_expect_not(ucs_parse_number("1k", UINT64_MAX, &number));
}

Test(text, trimming_removes_spaces_and_paired_quotes)
{
    char cases[][2][16] = {{" a b\r\n", "a b"}, {"\" 'a' \"", "a"}, {"'a\"", "'a\""},
                           {"'", "'"},          {"''", ""},         {"  ", ""}};
    for (size_t i = 0; i < countof(cases); i++)
        cr_expect_str_eq(ucs_trim(cases[i][0]), cases[i][1]);
}

Test(text, escaping_never_splits_a_sequence)
{
    char buffer[16];
    cr_expect_eq(ucs_escape("a\n\033\x9b", buffer, sizeof(buffer)), 11);
    cr_expect_str_eq(buffer, "a\\n\\x1b\\x9b");
    cr_expect_eq(ucs_escape("1234567", buffer, 8), 7);
    cr_expect_eq(ucs_escape("12345678", buffer, 8), 7);
    cr_expect_str_eq(buffer, "1234...");
    cr_expect_eq(ucs_escape("12\033345", buffer, 8), 5);
    cr_expect_str_eq(buffer, "12...");
}

Test(text, only_a_near_miss_gets_a_suggestion)
{
    static const char *const names[] = {"sm", "shm", "tcp", "cuda_copy", "cuda_ipc"};
    static const char *const cases[][2] = {{"tpc", "tcp"},
                                           {"TCP", "tcp"},
                                           {"tcpp", "tcp"},
                                           {"shm", "shm"},
                                           {"cuda-cpy", "cuda_copy"},
                                           {"cudaipc", "cuda_ipc"},
                                           {"udp", "none"},
                                           {"s", "none"},
                                           {"", "none"},
                                           {"cuda_managed", "none"}};
    for (size_t i = 0; i < countof(cases); i++) {
        const char *nearest = ucs_nearest_name(cases[i][0], names, countof(names));
        cr_expect_str_eq(nearest ? nearest : "none", cases[i][1], "%s", cases[i][0]);
    }
}
