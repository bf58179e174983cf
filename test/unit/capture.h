/* Reading what the library logs, in a process whose environment holds no setting. */
#pragma once

/* A suite's .init: unsets every setting and starts collecting stderr. */
void capture_start(void);

/* Starts collecting another descriptor instead. */
void capture_descriptor(int fd);

/* What was written since the last call. The next call overwrites it. */
const char *capture_take(void);

/* Checks that what was written since the last call holds `text`. */
void capture_expect(const char *text);
