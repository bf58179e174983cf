/* Files that another user could have written. Root lays each case out in a mount namespace
 * of its own, and an ordinary user then reads the settings. */
#include "capture.h"
#include "ucs/compiler.h"
#include "ucs/config/settings_owner.h"

#include <ucp/api/ucp.h>

#include <criterion/criterion.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

/* `me` has a private group; `other` and `me` share `staff`; `joined` is private but for a guest. */
enum {
    ME = 4000,
    OTHER = 4001,
    JOINED = 4002,
    NAMELESS = 4003,
    STAFF = 50
};

static const char accounts[] =
    "printf '%s\\n' me:x:4000:4000::: other:x:4001:50::: joined:x:4002:4002::: >passwd;"
    "printf '%s\\n' me:x:4000:me staff:x:50: joined:x:4002:other >group;"
    "mount --bind passwd /etc/passwd; mount --bind group /etc/group";

/* `put FILE OWNER MODE`, `folder FOLDER OWNER MODE`, `link TARGET NAME OWNER`, `freeze FOLDER`. The
 * job runs in /mnt/job, which is the user's own to begin with. */
static const char verbs[] =
    "set -e; own() { chown $2 $1; chmod $3 $1; };"
    "put() { echo WEFT_SM_ALLOW_PTRACE=y >$1; own $*; };"
    "folder() { mkdir -p $1; own $*; };"
    "link() { ln -s $1 $2; chown -h $3 $2; };"
    "freeze() { mount --bind $1 $1; mount -o remount,bind,ro $1; };"
    "me=4000:4000 other=4001:50 root=0:0; folder /mnt/job $me 755; cd /mnt/job;";

typedef struct {
    const char *layout;
    const char *objection; /* null if the file is obeyed */
    const char *config_dir;
    uid_t user;
    bool in_container; /* a user namespace that maps only the user */
    struct posix_acl_xattr_entry grant;
    const char *grant_on;
} case_t;

typedef enum {
    OBEYED,
    NOT_OBEYED,
    BROKEN,
    UNAVAILABLE
} outcome_t;

TestSuite(settings_owner, .init = capture_start);

static bool run(const char *preamble, const char *commands)
{
    char script[2048];
    snprintf(script, sizeof(script), "%s %s", preamble, commands);
    return system(script) == 0;
}

static bool write_text(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY);
    return fd >= 0 && dprintf(fd, "%s", text) > 0 && close(fd) == 0;
}

static bool grant(const char *path, struct posix_acl_xattr_entry extra)
{
    struct posix_acl_xattr_entry group = {ACL_GROUP_OBJ, 5, -1};
    bool to_user = extra.e_tag == ACL_USER;
    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[5];
    } list = {{POSIX_ACL_XATTR_VERSION},
              {{ACL_USER_OBJ, 7, -1},
               to_user ? extra : group,
               to_user ? group : extra,
               {ACL_MASK, 7, -1},
               {ACL_OTHER, 5, -1}}};
    return setxattr(path, "system.posix_acl_access", &list, sizeof(list), 0) == 0;
}

static bool enter_container(void)
{
    return prctl(PR_SET_DUMPABLE, 1) == 0 && unshare(CLONE_NEWUSER) == 0 &&
           write_text("/proc/self/setgroups", "deny") &&
           write_text("/proc/self/uid_map", "0 4000 1") &&
           write_text("/proc/self/gid_map", "0 4000 1");
}

static outcome_t read_settings(const char *programs_file)
{
    ucp_config_t *config;
    if (ucp_config_read(NULL, programs_file, &config) != UCS_OK)
        return BROKEN;
    char text[4096];
    FILE *stream = fmemopen(text, sizeof(text), "w");
    ucp_config_print(config, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
    fclose(stream);
    ucp_config_release(config);
    return strstr(text, "WEFT_SM_ALLOW_PTRACE=y") ? OBEYED : NOT_OBEYED;
}

static outcome_t read_twice(void)
{
    outcome_t first = read_settings(NULL);
    return read_settings(NULL) == first ? first : BROKEN;
}

static outcome_t play(const case_t *each, outcome_t (*reader)(void))
{
    uid_t user = each->user ?: ME;
    if (unshare(CLONE_NEWNS) || mount("", "/", "", MS_REC | MS_PRIVATE, NULL) ||
        mount("", "/mnt", "tmpfs", 0, "mode=755") || chdir("/mnt") || !run("set -e;", accounts) ||
        !run(verbs, "chown 4003 /mnt/passwd"))
        return UNAVAILABLE;
    if (!run(verbs, each->layout) || chdir("/mnt/job"))
        return BROKEN;
    if (each->grant_on && !grant(each->grant_on, each->grant))
        return UNAVAILABLE;
    if (setgroups(0, NULL) || setgid(user) || setuid(user) ||
        (each->in_container && !enter_container()))
        return UNAVAILABLE;
    setenv("HOME", "/mnt/job", 1);
    if (each->config_dir)
        setenv("UCX_CONFIG_DIR", each->config_dir, 1);
    return reader();
}

static outcome_t outcome_of(const case_t *each, outcome_t (*reader)(void))
{
    int status;
    pid_t child = fork();
    if (!child)
        _exit(play(each, reader));
    cr_assert(child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status));
    if (WEXITSTATUS(status) == UNAVAILABLE)
        cr_skip_test("this needs root, with namespaces and access control lists");
    return WEXITSTATUS(status);
}

static void check_cases(const case_t *cases, size_t count)
{
    for (const case_t *each = cases; each < cases + count; each++) {
        outcome_t outcome = outcome_of(each, read_twice);
        const char *said = capture_take();
        cr_expect_eq(outcome, each->objection ? NOT_OBEYED : OBEYED, "%s: %s", each->layout, said);
        if (each->objection)
            cr_expect(strstr(said, "passing over the settings file") &&
                          strstr(said, each->objection) && !strchr(said, '\n')[1],
                      "%s: wanted one line with '%s', and got: %s", each->layout, each->objection,
                      said);
        else
            cr_expect_str_empty(said, "%s: %s", each->layout, said);
    }
}

Test(settings_owner, owners_and_modes)
{
    static const case_t cases[] = {
        {.layout = "put ucx.conf $me 644"},
        {.layout = "put ucx.conf $root 664"},
        {.layout = "put ucx.conf 4000:50 644"},
        {.layout = "put ucx.conf $me 664; own . $me 775"},
        {"put ucx.conf 4003:4003 664; own . 4003:4003 775", .user = NAMELESS},
        {"put ucx.conf $other 644", .objection = "ucx.conf belongs to another user (4001)"},
        {"put ucx.conf 65534 644", .objection = "belongs to another user (65534)"},
        {"put ucx.conf $me 646", .objection = "every user may write to /mnt/job/ucx.conf"},
        {"put ucx.conf 4000:50 664", .objection = "group 50 may write to"},
        {"put ucx.conf 4002:4002 664; own . $root 755", .objection = "group 4002 may write",
         .user = JOINED},
        {"echo nonsense >ucx.conf; own ucx.conf $other 644",
         .objection = "belongs to another user"},
        {"mkfifo ucx.conf; own ucx.conf $other 644", .objection = "belongs to another user"},
        {"mknod ucx.conf c 1 5; own ucx.conf $me 600", .objection = "is a device"},
    };
    check_cases(cases, countof(cases));
}

Test(settings_owner, folders_and_links)
{
    static const case_t cases[] = {
        {.layout = "own . $root 1777; put ucx.conf $me 644"},
        {.layout = "put real $me 644; ln real ucx.conf"},
        {.layout =
             "folder a $me 755; put a/real $me 644; link a b $me; link ../job/b/real ucx.conf $me"},
        {"own . $root 1777; put ucx.conf $other 644", .objection = "belongs to another user"},
        {"own . $other 1777; put ucx.conf $me 644",
         .objection = "/mnt/job belongs to another user"},
        {"own . $me 777; put ucx.conf $me 644", .objection = "every user may write to /mnt/job"},
        {"own . 4000:50 2775; put ucx.conf $me 644", .objection = "group 50 may write to /mnt/job"},
        {"own . $root 1777; put real $me 644; link real ucx.conf $other",
         .objection = "belongs to another"},
        {"own . $root 1777; put real $me 644; ln real ucx.conf", .objection = "is a hard link"},
        {"put real $other 644; link /mnt/job/real ucx.conf $me",
         .objection = "real belongs to another user"},
        {"folder a $me 777; put a/real $me 644; link a/real ucx.conf $me",
         .objection = "write to /mnt/job/a"},
        {"link ucx.conf ucx.conf $me", .objection = "Too many levels of symbolic links"},
        {"folder a $me 777; folder a/b $me 755; put a/b/ucx.conf $me 644",
         .objection = "may write to ./a", .config_dir = "a/b"},
    };
    check_cases(cases, countof(cases));
}

Test(settings_owner, access_control_lists)
{
    static const case_t cases[] = {
        {"put ucx.conf 4000:50 644", .grant_on = "ucx.conf", .grant = {ACL_USER, 4, OTHER}},
        {"put ucx.conf $root 644", .grant_on = "ucx.conf", .grant = {ACL_USER, 6, ME}},
        {"put ucx.conf $me 644", .objection = "user 4001 may write", .grant_on = "ucx.conf",
         .grant = {ACL_USER, 6, OTHER}},
        {"put ucx.conf $me 644", .objection = "group 50 may write to /mnt/job", .grant_on = ".",
         .grant = {ACL_GROUP, 7, STAFF}},
    };
    check_cases(cases, countof(cases));
}

/* As Kubernetes lays one out. */
#define CONFIG_MAP(mode)                                                                           \
    "own . 0:50 " mode "; folder ..1 $root 755; put ..1/ucx.conf $root 777;"                       \
    "link ..1 ..data $root; link ..data/ucx.conf ucx.conf $root; freeze /mnt/job"

Test(settings_owner, read_only_mounts)
{
    static const case_t cases[] = {
        {.layout = CONFIG_MAP("777")},
        {.layout = CONFIG_MAP("3777")},
        {"folder a $other 775; put a/ucx.conf $other 664; freeze a", .config_dir = "a"},
        {"put ucx.conf $other 644; freeze /mnt/job", .objection = "belongs to another user"},
        {"put ucx.conf $me 666; freeze /mnt/job", .objection = "every user may write"},
        {"folder a $root 1777; put a/ucx.conf $other 644; freeze a",
         .objection = "belongs to another user", .config_dir = "a"},
    };
    check_cases(cases, countof(cases));
}

Test(settings_owner, containers_that_show_root_as_nobody)
{
    static const case_t cases[] = {
        {"put ucx.conf $me 664", .in_container = true},
        {"own . $root 1777; put ucx.conf $me 644", .in_container = true},
        {"folder a $root 755; put a/ucx.conf $root 644", .config_dir = "a", .in_container = true},
        {"own . $other 755; put ucx.conf $other 644", .objection = "belongs to another",
         .in_container = true},
        {"folder a $root 1777; put a/ucx.conf $other 644", .objection = "belongs to another",
         .config_dir = "a", .in_container = true},
    };
    check_cases(cases, countof(cases));
}

static outcome_t read_users_file(void)
{
    setenv("WEFT_CONFIG_FILE", "mine", 1);
    return read_settings(NULL);
}

static outcome_t read_programs_file(void)
{
    return read_settings("mine");
}

Test(settings_owner, only_the_file_that_the_user_names_stops_the_job)
{
    const case_t planted = {.layout = "put mine $other 644"};
    cr_expect_eq(outcome_of(&planted, read_users_file), BROKEN);
    capture_expect("error: cannot use the settings file mine: ./mine belongs to another user");
    cr_expect_eq(outcome_of(&planted, read_programs_file), NOT_OBEYED);
    capture_expect("warning: passing over the settings file mine");
}

static outcome_t vet_installed_file(void)
{
    ucs_objection_t objection;
    if (ucs_settings_vet("/mnt/job/lib/" UCS_INSTALLED_SETTINGS, UCS_PLACE_INSTALLED, objection))
        return BROKEN;
    return *objection ? NOT_OBEYED : OBEYED;
}

#define INSTALLED_BY_STAFF "for f in . lib etc etc/ucx; do folder $f $other 775; done;"

Test(settings_owner, whoever_installed_the_library_may_configure_it)
{
    const case_t theirs = {.layout = INSTALLED_BY_STAFF "put etc/ucx/ucx.conf $other 664"};
    const case_t anyones = {.layout = INSTALLED_BY_STAFF "put etc/ucx/ucx.conf $other 666"};
    cr_expect_eq(outcome_of(&theirs, vet_installed_file), OBEYED);
    cr_expect_eq(outcome_of(&anyones, vet_installed_file), NOT_OBEYED);
}

Test(settings_owner, a_descriptor_of_our_own_serves_as_a_file)
{
    int ends[2];
    cr_assert(!pipe(ends));
    const int sources[][2] = {{ends[0], ends[1]}, {memfd_create("settings", 0), -1}};
    for (size_t i = 0; i < countof(sources); i++) {
        char path[32];
        snprintf(path, sizeof(path), "/dev/fd/%d", sources[i][0]);
        dprintf(sources[i][1] < 0 ? sources[i][0] : sources[i][1], "WEFT_SM_ALLOW_PTRACE=y\n");
        close(sources[i][1]);
        cr_expect_eq(read_settings(path), OBEYED, "%s", capture_take());
    }
}
