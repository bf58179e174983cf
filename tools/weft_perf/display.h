/* What a plain run prints, and the progress line of every run. */
#pragma once

#include "job.h"
#include "library.h"

/* The progress line is drawn only when standard error is a terminal. */
void display_progress(const job_t *job, double fraction);
void display_clear_progress(void);

/* Says on the progress line which part of a longer run this is. */
void display_stage(text_t stage);

void display_library(const library_t *library);
void display_heading(void);
void display_result(const job_t *job, const result_t *result);
void display_failure(const job_t *job, const text_t *reason);
