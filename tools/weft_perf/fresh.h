/* Messages that are written just before they are sent and read as soon as they arrive, as a
 * program's are. Both passes are timed, so they are simple enough to run at the speed of memory. */
#pragma once

#include "buffers.h"

/* Every byte changes from one stamp to the next. */
void fresh_write(const buffers_t *buffers, size_t index, uint64_t stamp);

/* Ends the process, naming the first wrong byte, unless the buffer was written with this stamp. */
void fresh_read(const buffers_t *buffers, size_t index, uint64_t stamp);
