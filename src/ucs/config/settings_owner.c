/* The path is followed one name at a time, as the kernel will follow it. Each step starts from a
 * folder that no other user can change, so what it finds stays true. Nothing is opened here, as
 * opening a device can have effects. */
#include "ucs/config/settings_owner.h"

#include "ucs/compiler.h"
#include "ucs/sys/fd.h"

#include <errno.h>
#include <grp.h>
#include <linux/magic.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

enum {
    LINKS_MAX = 40, /* the kernel's limit */
    ACL_ENTRIES_MAX = 128,
    WHO_MAX = 48
};

typedef struct {
    bool found; /* UCS_PLACE_FOUND */
    uid_t installer;
    gid_t installers;
    char *objection;

    char path[PATH_MAX]; /* so far, with links resolved */
    struct stat entry;   /* what is there */
    struct statfs mount; /* of the entry, or for a link, of its folder */
    bool folder_is_shared;
} walk_t;

/* Who is not another user */

static bool is_trusted_user(const walk_t *walk, uid_t user)
{
    return user == 0 || user == geteuid() || user == walk->installer;
}

/* The group that many systems make for each user, so that a umask of 002 is safe. In a container
 * the user often has no name, and then the numbers tell. */
static bool is_private_group(gid_t id)
{
    char user_text[1024], group_text[1024];
    struct passwd user_entry, *user;
    struct group group_entry, *group;
    getpwuid_r(geteuid(), &user_entry, user_text, sizeof(user_text), &user);
    int error = getgrgid_r(id, &group_entry, group_text, sizeof(group_text), &group);
    if (error && error != ENOENT)
        return false;
    if (!group)
        return id == geteuid() && id == getegid();
    if (!user || user->pw_gid != id || strcmp(user->pw_name, group->gr_name) != 0)
        return false;
    char **member = group->gr_mem;
    while (*member && strcmp(*member, user->pw_name) == 0)
        member++;
    return !*member;
}

static bool is_trusted_group(const walk_t *walk, gid_t group)
{
    return group == 0 || group == walk->installers || is_private_group(group);
}

static unsigned long number_in(const char *path, const char *format, unsigned long otherwise)
{
    char text[64] = "";
    unsigned long number;
    ucs_read_file(path, text, sizeof(text) - 1);
    return sscanf(text, format, &number) == 1 ? number : otherwise;
}

/* A user namespace shows all users outside it, root among them, as one. */
static bool is_outside_namespace(uid_t user)
{
    return user == number_in("/proc/sys/kernel/overflowuid", "%lu", 0) &&
           number_in("/proc/self/uid_map", "%*u %*u %lu", UINT32_MAX) != UINT32_MAX;
}

/* Who may write to an entry */

static bool named(char who[static WHO_MAX], const char *kind, unsigned id)
{
    snprintf(who, WHO_MAX, "%s %u", kind, id);
    return true;
}

/* With an access control list, the mode's group bits only cap what its entries give. */
static bool group_class_has_other_writer(const walk_t *walk, char who[static WHO_MAX])
{
    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[ACL_ENTRIES_MAX];
    } list;
    gid_t own_group = walk->entry.st_gid;
    ssize_t size = getxattr(walk->path, "system.posix_acl_access", &list, sizeof(list));
    if (size < 0 && (errno == ENODATA || errno == ENOTSUP))
        return !is_trusted_group(walk, own_group) && named(who, "group", own_group);
    if (size < (ssize_t)sizeof(list.header))
        return snprintf(who, WHO_MAX, "whoever is on its access control list");

    for (size_t i = 0; i < (size - sizeof(list.header)) / sizeof(*list.entries); i++) {
        const struct posix_acl_xattr_entry *entry = &list.entries[i];
        unsigned id = entry->e_tag == ACL_GROUP_OBJ ? own_group : entry->e_id;
        if (!(entry->e_perm & ACL_WRITE))
            continue;
        if (entry->e_tag == ACL_USER && !is_trusted_user(walk, id))
            return named(who, "user", id);
        if (entry->e_tag & (ACL_GROUP_OBJ | ACL_GROUP) && !is_trusted_group(walk, id))
            return named(who, "group", id);
    }
    return false;
}

static bool has_other_writer(const walk_t *walk, char who[static WHO_MAX])
{
    /* A link's mode means nothing, and nor does that of a file with no name, such as a memfd. */
    if (S_ISLNK(walk->entry.st_mode) || (S_ISREG(walk->entry.st_mode) && !walk->entry.st_nlink))
        return false;
    if (walk->entry.st_mode & S_IWOTH)
        return snprintf(who, WHO_MAX, "every user");
    return walk->entry.st_mode & S_IWGRP && group_class_has_other_writer(walk, who);
}

/* The way to the file */

static const char *name_of(const walk_t *walk)
{
    return strcmp(walk->path, ".") == 0 ? "the working directory" : walk->path;
}

#define object(walk, ...) (snprintf((walk)->objection, sizeof(ucs_objection_t), __VA_ARGS__), false)

/* A read-only mount, and all that lies outside a user namespace, were laid out by whoever made this
 * container or system. That vouches for owners whom we cannot know, but not in a folder like /tmp,
 * and not for a file that merely happens to be where the job runs. */
static bool passes(walk_t *walk, bool last)
{
    const struct stat *entry = &walk->entry;
    bool is_folder = S_ISDIR(entry->st_mode), read_only = walk->mount.f_flags & ST_RDONLY;
    bool may_be_vouched_for = !(last && walk->found);
    if (S_ISCHR(entry->st_mode) && entry->st_rdev == makedev(1, 3))
        return true; /* /dev/null */
    if (!is_trusted_user(walk, entry->st_uid) &&
        !(may_be_vouched_for && !walk->folder_is_shared &&
          (read_only || is_outside_namespace(entry->st_uid))))
        return object(walk, "%s belongs to another user (%u)", name_of(walk), entry->st_uid);
    if (walk->folder_is_shared && !is_folder && entry->st_nlink > 1)
        return object(walk, "%s is a hard link, which another user could have made", walk->path);
    if (S_ISCHR(entry->st_mode) || S_ISBLK(entry->st_mode))
        return object(walk, "%s is a device", walk->path);

    char who[WHO_MAX];
    bool shared = has_other_writer(walk, who);
    bool sticky = is_folder && entry->st_mode & S_ISVTX; /* others can add, but not replace */
    if (shared && !sticky && !(read_only && (!walk->found || entry->st_uid == 0)))
        return object(walk, "%s may write to %s", who, name_of(walk));
    if (is_folder)
        walk->folder_is_shared = shared && (sticky || entry->st_mode & S_IWOTH);
    return true;
}

/* These return an errno, which is EPERM where there is an objection. */

static int visit(walk_t *walk, bool last)
{
    if (lstat(walk->path, &walk->entry))
        return errno;
    /* A link such as /proc/self/fd/3 leads to an open file, whatever its text says. */
    if (S_ISLNK(walk->entry.st_mode) && walk->mount.f_type == PROC_SUPER_MAGIC &&
        stat(walk->path, &walk->entry))
        return errno;
    if (!S_ISLNK(walk->entry.st_mode) && statfs(walk->path, &walk->mount))
        return errno;
    return passes(walk, last) ? 0 : EPERM;
}

static int start_from(walk_t *walk, const char *folder)
{
    snprintf(walk->path, sizeof(walk->path), "%s", folder);
    walk->folder_is_shared = false;
    return visit(walk, false);
}

/* `*rest` is the part of the path yet to follow, at the end of `names`. This puts the target of the
 * link just visited in front of it. */
static int expand_link(const walk_t *walk, const char *names, char **rest)
{
    char target[PATH_MAX];
    ssize_t length = readlink(walk->path, target, sizeof(target));
    if (length < 0 || length > *rest - names)
        return length < 0 ? errno : ENAMETOOLONG;
    *rest = memcpy(*rest - length, target, length);
    return 0;
}

static int follow(walk_t *walk, const char *path)
{
    char names[PATH_MAX];
    size_t size = strlen(path) + 1;
    if (size > sizeof(names))
        return ENAMETOOLONG;
    char *rest = memcpy(names + sizeof(names) - size, path, size);

    int error = 0;
    for (unsigned links = 0; !error && *(rest += strspn(rest, "/"));) {
        size_t end = strlen(walk->path), length = strcspn(rest, "/");
        if (length == 1 && *rest == '.') {
            rest++;
            continue;
        }
        if (end + 1 + length >= sizeof(walk->path))
            return ENAMETOOLONG;
        sprintf(walk->path + end, "%s%.*s", walk->path[end - 1] == '/' ? "" : "/", (int)length,
                rest);
        rest += length;
        error = visit(walk, !*rest);
        if (error || !S_ISLNK(walk->entry.st_mode))
            continue;
        error = ++links > LINKS_MAX ? ELOOP : expand_link(walk, names, &rest);
        walk->path[end] = '\0';
        if (!error && *rest == '/')
            error = start_from(walk, "/");
    }
    return error;
}

static int follow_from_library(walk_t *walk, const char *path)
{
    int folder_length = (int)(strlen(path) - strlen(UCS_INSTALLED_SETTINGS));
    snprintf(walk->path, sizeof(walk->path), "%.*s", folder_length, path);
    if (stat(walk->path, &walk->entry))
        return errno;
    walk->installer = walk->entry.st_uid;
    if (walk->entry.st_mode & S_IWGRP)
        walk->installers = walk->entry.st_gid;
    return follow(walk, UCS_INSTALLED_SETTINGS);
}

int ucs_settings_vet(const char *path, ucs_settings_place_t place, ucs_objection_t objection)
{
    walk_t walk = {.found = place == UCS_PLACE_FOUND, .objection = objection};
    *objection = '\0';
    int error;
    if (place == UCS_PLACE_INSTALLED)
        error = follow_from_library(&walk, path);
    else if (!(error = start_from(&walk, *path == '/' ? "/" : ".")))
        error = follow(&walk, path);
    return *objection ? 0 : error;
}
