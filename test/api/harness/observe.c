#include "harness.h"

#include <weft/weft.h>

#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <time.h>

bool on_weft(void)
{
    return dlsym(RTLD_DEFAULT, "weft_version") != NULL;
}

uint64_t traffic(const char *transport, const char *protocol)
{
    __typeof__(weft_worker_traffic) *query = dlsym(RTLD_DEFAULT, "weft_worker_traffic");
    CHECK(query != NULL);

    weft_traffic_t entries[64];
    size_t count = query(me.worker, entries, COUNT_OF(entries));
    CHECK(count <= COUNT_OF(entries));

    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        if ((!transport || strcmp(transport, entries[i].transport) == 0) &&
            (!protocol || strcmp(protocol, entries[i].protocol) == 0)) {
            bytes += entries[i].bytes;
        }
    }
    return bytes;
}

void check_carried_by(const char *transport, uint64_t size)
{
    if (on_weft()) {
        CHECK_EQ(traffic(transport, NULL), traffic(NULL, NULL));
        CHECK(traffic(transport, NULL) >= size);
    }
}

const char *file_text(int fd)
{
    static char text[256 * KIB];
    ssize_t length = pread(fd, text, sizeof(text) - 1, 0);
    text[length < 0 ? 0 : length] = '\0';
    return text;
}

const char *log_text(void)
{
    return file_text(stage->log_fd[me.rank]);
}

void check_logged(const char *cause)
{
    static size_t already_seen;
    const char *news = log_text() + already_seen;
    CHECK(*news != '\0');
    CHECK_CONTAINS(news, cause);
    already_seen += strlen(news);
}

FILE *capture(void)
{
    FILE *stream = tmpfile();
    CHECK(stream != NULL);
    return stream;
}

const char *captured(FILE *stream)
{
    fflush(stream);
    const char *text = file_text(fileno(stream));
    fclose(stream);
    return text;
}

int occurrences(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++) {
        count++;
    }
    return count;
}

static int count_entries(const char *path)
{
    DIR *folder = opendir(path);
    CHECK(folder != NULL);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        count += entry->d_name[0] != '.';
    }
    closedir(folder);
    return count;
}

bool is_stopped(pid_t pid)
{
    char path[32], state = 0;
    snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    FILE *file = fopen(path, "re");
    CHECK(file != NULL);
    CHECK_EQ(fscanf(file, "%*d %*s %c", &state), 1);
    fclose(file);
    return state == 'T';
}

int open_descriptors(void)
{
    return count_entries("/proc/self/fd") - 1; /* One is the listing's own. */
}

int running_threads(void)
{
    return count_entries("/proc/self/task");
}

size_t heap_in_use(void)
{
    size_t (*ask_sanitizer)(void) = dlsym(RTLD_DEFAULT, "__sanitizer_get_current_allocated_bytes");
    if (ask_sanitizer) {
        return ask_sanitizer();
    }
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

bool is_full_run(void)
{
    const char *value = getenv("WEFT_TEST_FULL");
    return value && strcmp(value, "1") == 0;
}

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}
