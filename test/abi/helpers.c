/* Uses every helper macro of ucp.h, and prints the outcome. It is both C and C++. */
#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

/* UCX's two macros for code at load and unload need a header that its ucp.h does not include. */
#if __has_include(<ucs/sys/preprocessor.h>)
#include <ucs/sys/preprocessor.h>
#endif

#define SHOW(expression)                                                                           \
    printf("%s = %lld, of %zu bytes\n", #expression, (long long)(expression),                      \
           sizeof(ucs_typeof(expression)))
#define SHOW_TRUTH(expression) printf("%s is %d\n", #expression, (int)(expression))

typedef struct {
    int id;
} base_t;

typedef struct {
    base_t super;
    char name[5];
    UCS_V_ALIGNED(32) long count;
} derived_t;

typedef struct UCS_S_PACKED UCS_S_MAY_ALIAS {
    char kind;
    long value;
} packed_t;

static int loads;

/* clang-format off */
UCS_STATIC_INIT { loads += 1; }
UCS_STATIC_INIT { loads += 10; }
UCS_STATIC_CLEANUP { puts("cleaned up"); }
static UCS_F_CTOR void on_load(void) { loads += 100; }
static UCS_F_DTOR void on_unload(void) { puts("cleaned up"); }
static UCS_F_ALWAYS_INLINE int inlined(void) { return 1; }
static UCS_F_NOINLINE UCS_F_PURE UCS_F_NON_NULL int first_of(const int *numbers) { return *numbers; }
static UCS_F_MAYBE_UNUSED UCS_F_NO_SANITIZE_ADDRESS void never_called(int unread UCS_V_UNUSED) {}
UCS_F_NORETURN void give_up(const char *format, ...) UCS_F_PRINTF(1, 2);
/* clang-format on */

static void show_types(void)
{
    int index = 2;
    ucs_field_type(derived_t, name) name;
    UCS_STATIC_ASSERT(sizeof(name) == 5);
    SHOW(ucs_static_array_size(name));
    SHOW(ucs_field_sizeof(derived_t, name));
    SHOW(ucs_offsetof(derived_t, count));
    SHOW(ucs_offsetof(derived_t, name[index]));
    SHOW(sizeof(packed_t));
    SHOW(sizeof(ssize_t) + sizeof(off_t) + sizeof(pid_t));
    SHOW_TRUTH(ucs_is_unsigned_type(int));
    SHOW_TRUTH(ucs_is_unsigned_type(unsigned char));
    SHOW_TRUTH(ucs_is_constant(3));
    SHOW_TRUTH(ucs_is_constant(loads));
}

static void show_pointers(void)
{
    derived_t objects[2] = {{{0}, "", 0}, {{0}, "", 0}};
    const derived_t *object = &objects[1];
    SHOW(UCS_PTR_BYTE_DIFF(object, objects));
    SHOW(UCS_PTR_BYTE_DIFF(objects, UCS_PTR_BYTE_OFFSET(object, -3)));
    SHOW(UCS_PTR_BYTE_DIFF(object, UCS_PTR_TYPE_OFFSET(object, long)));
    SHOW(UCS_PTR_BYTE_DIFF(object, UCS_PTR_TYPE_OFFSET(object, *object)));
    SHOW(UCS_PTR_BYTE_DIFF(UINT64_C(1000), UCS_PTR_BYTE_OFFSET(UINT64_C(1000), 24)));
    SHOW(ucs_container_of(&object->count, derived_t, count) - objects);
    SHOW(ucs_derived_of(&object->super, derived_t) - objects);
    derived_t *writable = ucs_const_cast(derived_t *, object);
    writable->count = 7;
    SHOW(objects[1].count);
}

static void show_statements(void)
{
    int numbers[] = {3, 5, 7}, *number, sum;
    UCS_V_INITIALIZED(sum);
    ucs_read_prefetch(numbers);
    ucs_write_prefetch(numbers);
    ucs_nt_read_prefetch(numbers);
    ucs_nt_write_prefetch(numbers);
    ucs_compiler_fence();
    UCS_EMPTY_STATEMENT

    sum = 0;
    ucs_carray_for_each(number, numbers, ucs_static_array_size(numbers)) sum += *number;
    SHOW(sum);
    SHOW(number - numbers);
#ifndef __cplusplus /* where UCX's do not compile */
    ucs_swap(&numbers[0], &numbers[2]);
    SHOW_TRUTH(ucs_same_type(int, int32_t));
    SHOW_TRUTH(ucs_same_type(int, unsigned));
#endif
    SHOW(first_of(numbers) * 10 + numbers[2]);
}

int main(void)
{
    show_types();
    show_pointers();
    show_statements();
    SHOW(loads + inlined());
    SHOW(UCS_ALLOCA_MAX_SIZE);
    SHOW(UCS_BIT(40) | UCS_MASK(3));
    SHOW_TRUTH(UCS_BIT_GET(6, 0));
    SHOW_TRUTH(UCS_BIT_GET(UCS_BIT(40), 40));
    SHOW(ucs_likely(loads));
    SHOW(ucs_unlikely(loads == 0));

    /* UCXX logs like this. The line is below the component's level. */
    ucs_log_component_config_t component = {UCS_LOG_LEVEL_WARN, "client", "*"};
    if (ucs_unlikely(component.log_level >= UCS_LOG_LEVEL_DEBUG))
        ucs_log_dispatch(__FILE__, __LINE__, __func__, UCS_LOG_LEVEL_DEBUG, &component, "%d", 1);
    return 0;
}
