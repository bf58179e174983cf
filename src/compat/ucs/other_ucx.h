#pragma once

/* The constructors of another libucs call ours in place of its own functions. It is too late to
 * unload it, so this says why and ends the process as the loader would. If there is none, it
 * returns. */
void ucs_refuse_other_ucx(void);
