/* Lists by cross-memory attach, which a process may always use on itself. */
#include "uct/cma.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    COUNT = 2 * IOV_MAX + 77,
    LONGEST = 300,
    SIZE = COUNT * LONGEST
};

static void skip_without_cma(void)
{
    if (process_vm_readv(getpid(), NULL, 0, NULL, 0, 0) < 0 && errno == ENOSYS)
        cr_skip_test("there is no cross-memory attach here, as under qemu-user");
}

TestSuite(cma, .init = skip_without_cma);

Test(cma, a_list_of_several_calls_matches_memcpy)
{
    static char source[SIZE], target[SIZE], expected[SIZE];
    static uct_segment_t segments[COUNT];
    unsigned seed = 1;
    for (int outbound = 0; outbound <= 1; outbound++) {
        for (size_t i = 0; i < SIZE; i++)
            source[i] = (char)rand_r(&seed);
        for (size_t i = 0; i < COUNT; i++) {
            size_t length = 1 + rand_r(&seed) % LONGEST;
            char *from = source + rand_r(&seed) % (SIZE - length), *to = target + i * LONGEST;
            segments[i] =
                (uct_segment_t){outbound ? from : to, (uintptr_t)(outbound ? to : from), length};
            memcpy(expected + i * LONGEST, from, length);
        }
        cr_assert_eq(
            uct_cma_copy(getpid(), &(uct_copy_t){segments, COUNT, .outbound = outbound}, NULL), 0);
        cr_assert_eq(memcmp(target, expected, SIZE), 0);
    }
}

Test(cma, a_hole_in_mid_list_is_an_error)
{
    size_t page = getpagesize();
    char here[30], *far = mmap(NULL, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert_eq(mprotect(far + page, page, PROT_NONE), 0);
    uct_segment_t segments[] = {{here, (uintptr_t)far, 10},
                                {here + 10, (uintptr_t)far + page - 5, 10},
                                {here + 20, (uintptr_t)far, 10}};
    uct_copy_t copy = {.segments = segments, .count = countof(segments)};
    cr_assert_eq(uct_cma_copy(getpid(), &copy, NULL), EFAULT);
    atomic_bool gone = true;
    cr_assert_eq(uct_cma_copy(getpid(), &copy, &gone), ESRCH);
}
