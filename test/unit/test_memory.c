#include "stand_ins.h"
#include "ucs/memtype.h"

#include <criterion/criterion.h>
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
