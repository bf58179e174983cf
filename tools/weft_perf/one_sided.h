/* The loops of the tests in which only the leader acts. */
#pragma once

#include "workloads.h"

loop_fn put_windows, get_windows, fetch_and_add, move_blocks, copy_blocks;
loop_fn flush_each_put, fence_each_put;

/* The follower's part in all of them. */
loop_fn be_the_target;
