/* weft_judge applies weft_perf's rules to a row of the benchmark, whoever measured it. It reads
 *     {"unit": "us", "series": [[1.5, 1.6], [3, 2.9]], "target": {"goal": 0.85, "relative": true}}
 * in which Weft's figures come first, and a contender that failed has none. The class Judgement in
 * suite/results.py describes what it prints. */
#include "fail.h"
#include "standing.h"

#include "common/json.h"

#include <math.h>

static void read_series(standing_t *standing, size_t contender, const json_t *figures)
{
    size_t count = json_array_size(figures);
    if (count == 0)
        return;
    if (standing->pairs && standing->pairs != count)
        fail("one contender has %u figures, and another %zu", standing->pairs, count);
    standing->pairs = count;
    standing_enter(standing, contender);
    for (size_t i = 0; i < count; i++)
        if (json_unpack(json_array_get(figures, i), "F", &standing->series[contender].figures[i]))
            fail("a figure is not a number");
}

int main(void)
{
    json_error_t error;
    json_auto_t *row = json_loadf(stdin, 0, &error);
    json_t *series;
    const char *unit;
    int relative = -1;
    standing_t standing = {0};
    if (!row ||
        json_unpack_ex(row, &error, 0, "{s:s, s:o, s?{s:F, s:b}}", "unit", &unit, "series", &series,
                       "target", "goal", &standing.row.goal, "relative", &relative))
        fail("%s", error.text);
    standing.row.kind = relative < 0 ? NO_TARGET : relative ? TIMES_BASELINE : ABSOLUTE;
    standing.higher_is_better = unit_is_speed(unit) || strcmp(unit, "%") == 0;
    size_t count = json_array_size(series);
    if (count > MAX_CONTENDERS)
        fail("a row has at most %d contenders", MAX_CONTENDERS);
    for (size_t i = 0; i < count; i++)
        read_series(&standing, i, json_array_get(series, i));

    json_t *medians = json_array(), *figures = json_array(), *ratios = json_array();
    for (size_t i = 0; i < count; i++) {
        double median = standing_median(&standing, i);
        text_t figure = *unit ? text_number(median) : text_format("%.0f", median);
        text_t ratio = text_number(standing_ratio(&standing, &standing.series[i]));
        json_array_append_new(medians, json_real(median) ?: json_null());
        json_array_append_new(figures, json_string(figure.text));
        json_array_append_new(ratios, json_string(ratio.text));
    }
    size_t best_rival = standing_best_rival(&standing);

    /* The benchmark's targets are for the first rival alone. */
    for (size_t i = FIRST_RIVAL + 1; i < count; i++)
        standing.series[i].entered = false;
    double ratio = standing_ratio(&standing, &standing.series[FIRST_RIVAL]);
    double shortfall = !isnormal(ratio) ? 1 : standing.higher_is_better ? 1 / ratio : ratio;
    json_print(JSON_OF({"medians", medians}, {"figures", figures}, {"ratios", ratios},
                       {"best_rival", json_integer(best_rival)},
                       {"relation", json_text(standing_relation(&standing))},
                       {"verdict", json_text(verdict_names[standing_verdict(&standing)])},
                       {"shortfall", json_real(shortfall)}),
               0);
    standing_destroy(&standing);
    return 0;
}
