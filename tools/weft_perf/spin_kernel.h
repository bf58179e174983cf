/* A kernel that keeps a GPU busy, and that the tests' stand-in driver can run too. Its arguments
 * are the address of a word, and nanoseconds. It runs until that word is set or
 * the time is up. */
#pragma once

#define SPIN_KERNEL_NAME "spin_until_released"

#define SPIN_KERNEL_PTX                                                                            \
    ".version 6.0\n"                                                                               \
    ".target sm_50\n"                                                                              \
    ".address_size 64\n"                                                                           \
    ".visible .entry " SPIN_KERNEL_NAME "(.param .u64 released, .param .u64 limit)\n"              \
    "{\n"                                                                                          \
    "    .reg .pred %waiting;\n"                                                                   \
    "    .reg .u32 %word;\n"                                                                       \
    "    .reg .u64 %address, %now, %deadline;\n"                                                   \
    "    ld.param.u64 %address, [released];\n"                                                     \
    "    ld.param.u64 %deadline, [limit];\n"                                                       \
    "    mov.u64 %now, %globaltimer;\n"                                                            \
    "    add.u64 %deadline, %deadline, %now;\n"                                                    \
    "again:\n"                                                                                     \
    "    ld.volatile.global.u32 %word, [%address];\n"                                              \
    "    mov.u64 %now, %globaltimer;\n"                                                            \
    "    setp.lt.u64 %waiting, %now, %deadline;\n"                                                 \
    "    setp.eq.and.u32 %waiting, %word, 0, %waiting;\n"                                          \
    "    @%waiting bra again;\n"                                                                   \
    "    ret;\n"                                                                                   \
    "}\n"
