#include "ucs/memory/memtype.h"

#include "ucs/sys/fd.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From the driver's binary interface. They stand here so that a build without the toolkit still
 * recognises GPU memory, and can say why it cannot move it. */
enum {
    CUDA_ATTRIBUTE_MEMORY_TYPE = 2,
    CUDA_ATTRIBUTE_IS_MANAGED = 8,
    CUDA_MEMORY_TYPE_DEVICE = 2,
    CUDA_ERROR_DEINITIALIZED = 4,
    CUDA_ERROR_ILLEGAL_ADDRESS = 700, /* the first of those by which a context fails for good */
};
static int (*cuda_pointer_attributes)(unsigned count, const int *attributes, void **values,
                                      unsigned long long address);
static int (*cuda_current_context)(void **context);

typedef struct {
    uintptr_t start, length;
} range_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static range_t program_image;
static uintptr_t heap_start;

static bool contains(range_t range, uintptr_t address)
{
    return address - range.start < range.length;
}

static int find_program_data(struct dl_phdr_info *program, size_t size, void *image)
{
    for (int i = 0; i < program->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &program->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_W))
            *(range_t *)image = (range_t){program->dlpi_addr + segment->p_vaddr, segment->p_memsz};
    }
    return 1; /* the program comes first, and libraries can be unloaded */
}

/* The kernel knows where the heap begins. The current break would leave out all that is below. */
static uintptr_t find_heap_start(void)
{
    enum {
        NAME_FIELD = 2,
        START_BRK_FIELD = 47
    };
    char text[1024] = "";
    ucs_read_file("/proc/self/stat", text, sizeof(text) - 1);
    const char *at = strrchr(text, ')');
    for (int field = NAME_FIELD; at && field < START_BRK_FIELD; field++)
        at = strchr(at + 1, ' ');
    uintptr_t start = at ? strtoull(at, NULL, 10) : 0, end = (uintptr_t)sbrk(0);
    return start && start < end ? start : end;
}

/* Returns the shortage that hides whether there is a driver, or zero. It calls the loader without
 * the lock, since a constructor that the loader is running may want that. */
static int open_driver(void)
{
    errno = 0;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    void *function = driver ? dlsym(driver, "cuPointerGetAttributes") : NULL;
    if (!function) {
        dlerror(); /* sets errno */
        return ucs_errno_is_shortage(errno) ? errno : 0;
    }
    range_t image = {0};
    dl_iterate_phdr(find_program_data, &image);
    void *current_context = dlsym(driver, "cuCtxGetCurrent");
    pthread_mutex_lock(&lock);
    if (!cuda_pointer_attributes) {
        program_image = image;
        heap_start = find_heap_start();
        cuda_current_context = current_context;
        cuda_pointer_attributes = function;
    }
    pthread_mutex_unlock(&lock);
    return 0;
}

/* A child lacks the thread that may hold the lock. The fork cannot wait for it instead, as the
 * driver may be registering fork handlers of its own. */
static void renew_lock(void)
{
    pthread_mutex_init(&lock, NULL);
}

static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, renew_lock);
}

int ucs_memtype_init(bool *has_driver)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static atomic_bool settled;
    int error = 0;
    if (!settled) {
        pthread_once(&once, register_fork_handler);
        if (!(error = open_driver()))
            settled = true;
    }
    *has_driver = !error && cuda_pointer_attributes;
    return error;
}

bool ucs_memtype_thread_uses_gpu(void)
{
    void *context = NULL;
    return cuda_current_context && !cuda_current_context(&context) && context;
}

/* Only live frames count, as the GPU driver may map memory where the stack has yet to grow. */
static bool on_this_stack(uintptr_t address)
{
    static __thread range_t stack;
    if (unlikely(!stack.start)) {
        pthread_attr_t attributes;
        void *lowest = NULL;
        if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
            pthread_attr_getstack(&attributes, &lowest, &stack.length);
            pthread_attr_destroy(&attributes);
        }
        stack.start = (uintptr_t)lowest ?: 1;
    }
    uintptr_t frame = (uintptr_t)__builtin_frame_address(0);
    return address >= frame && contains(stack, address) && contains(stack, frame);
}

static bool provably_host(uintptr_t address)
{
    return (address >= heap_start && address < (uintptr_t)sbrk(0) && heap_start != UINTPTR_MAX) ||
           contains(program_image, address) || on_this_stack(address);
}

/* The kernel reads the new mask before it rejects the operation, so this changes nothing. */
static bool cpu_can_read(uintptr_t address)
{
    const long no_operation = -1;
    const uintptr_t word = address & ~(sizeof(uint64_t) - 1);
    return syscall(SYS_rt_sigprocmask, no_operation, word, NULL, sizeof(uint64_t)) == 0 ||
           errno != EFAULT;
}

/* A driver that has never started owns no memory. One that has ended or failed may have left some
 * behind, which must get an error rather than a copy by the CPU. */
static ucs_memory_type_t guess(uintptr_t address, int driver_error)
{
    bool has_run =
        driver_error == CUDA_ERROR_DEINITIALIZED || driver_error >= CUDA_ERROR_ILLEGAL_ADDRESS;
    return has_run && !cpu_can_read(address) ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
}

ucs_memory_type_t ucs_memtype_detect(const void *address, bool cached)
{
    if (!cuda_pointer_attributes || (cached && provably_host((uintptr_t)address)))
        return UCS_MEMORY_TYPE_HOST;

    static const int attributes[] = {CUDA_ATTRIBUTE_MEMORY_TYPE, CUDA_ATTRIBUTE_IS_MANAGED};
    unsigned type = 0, managed = 0;
    void *values[] = {&type, &managed};
    int error =
        cuda_pointer_attributes(countof(attributes), attributes, values, (uintptr_t)address);
    if (error)
        return guess((uintptr_t)address, error);
    if (managed)
        return UCS_MEMORY_TYPE_CUDA_MANAGED;
    return type == CUDA_MEMORY_TYPE_DEVICE ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
}
