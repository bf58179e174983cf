/* What a comparison prints: a table, or with --json a line for each row. */
#pragma once

#include "library.h"
#include "standing.h"

typedef struct {
    const options_t *options;
    library_t ours, rivals;
    unsigned met, missed, failed;
} scoreboard_t;

void scoreboard_begin(const scoreboard_t *board);
void scoreboard_add(scoreboard_t *board, const standing_t *standing);
void scoreboard_end(const scoreboard_t *board);
