/* The loops whose figure is the longest round trip of a short message, while something hinders it.
 */
#pragma once

#include "workloads.h"

loop_fn ping_behind_a_send, echo_behind_a_send;
loop_fn ping_through_outages, echo_through_outages;
