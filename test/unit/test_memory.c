#include "stand_ins.h"
#include "ucs/memory/memtype.h"
#include "ucs/sys/shmem.h"

#include <criterion/criterion.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int child_status = -1;

static void *find_no_driver(const char *name, int flags)
{
    return NULL;
}

static void *fork_while_loading(const char *name, int flags)
{
    stand_in_for_dlopen = find_no_driver;
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(ucs_memtype_init(&(bool){false}));
    }
    cr_assert_eq(waitpid(child, &child_status, 0), child);
    return NULL;
}

Test(memory, a_child_forked_while_the_driver_is_looked_for_can_look_too)
{
    stand_in_for_dlopen = fork_while_loading;
    cr_expect_eq(ucs_memtype_init(&(bool){false}), 0);
    cr_expect_eq(child_status, 0);
}

static int policy_at(const char *address)
{
    int policy;
    return syscall(SYS_get_mempolicy, &policy, NULL, 0UL, address, (long)MPOL_F_ADDR) ? -1 : policy;
}

/* As a ring does where pages are 64 KiB. */
Test(memory, a_range_that_starts_inside_a_page_still_prefers_the_local_node)
{
    size_t page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 4 * page, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(pages, MAP_FAILED);
    ucs_shmem_prefer_local_node(pages + 3 * page, page);
    if (policy_at(pages + 3 * page) != MPOL_PREFERRED)
        cr_skip_test("this process cannot choose a NUMA node");
    ucs_shmem_prefer_local_node(pages + page / 2, 2 * page);
    cr_expect_eq(policy_at(pages), MPOL_DEFAULT);
    cr_expect_eq(policy_at(pages + page), MPOL_PREFERRED);
    cr_expect_eq(policy_at(pages + 2 * page), MPOL_DEFAULT);
}
