// Prints what a program can observe of the headers that it is compiled with. It is C++ because
// typeid spells out a type with every typedef resolved.
#include <ucp/api/device/ucp_host.h>
#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdio>
#include <initializer_list>
#include <typeinfo>

#define VALUE(expression)  std::printf("%s = %lld\n", #expression, (long long)(expression))
#define TYPE(type)         std::printf("%s is %s\n", #type, typeid(type *).name())
#define SYMBOL(name)       TYPE(decltype(name))
#define LAYOUT(type)       VALUE(sizeof(type)), VALUE(alignof(type))
#define MEMBER(type, path) VALUE(offsetof(type, path)), SYMBOL(((type *)nullptr)->path)
#define WORDS(array, count)                                                                        \
    for (int i = 0; i < (count); i++)                                                              \
    std::printf("%s[%d] = %s\n", #array, i, (array)[i] ? (array)[i] : "NULL")

extern "C" const char *ucs_log_level_names[];

static void print_statuses()
{
    for (int code = UCS_ERR_LAST - 2; code <= UCS_INPROGRESS + 2; code++) {
        ucs_status_t status = static_cast<ucs_status_t>(code);
        ucs_status_ptr_t pointer = UCS_STATUS_PTR(status);
        std::printf("status %d: %s\n", code, ucs_status_string(status));
        VALUE(pointer);
        VALUE(UCS_STATUS_IS_ERR(status));
        VALUE(UCS_IS_LINK_ERROR(status));
        VALUE(UCS_IS_ENDPOINT_ERROR(status));
        VALUE(UCS_PTR_IS_ERR(pointer));
        VALUE(UCS_PTR_IS_PTR(pointer));
        VALUE(UCS_PTR_STATUS(pointer));
        VALUE(UCS_PTR_RAW_STATUS(pointer));
    }
}

static void print_cpu_sets()
{
    for (int cpu : {0, 1, 63, 64, 1023, 1024}) {
        ucs_cpu_set_t set;
        UCS_CPU_ZERO(&set);
        UCS_CPU_SET(cpu, &set);
        VALUE(UCS_CPUELT(cpu));
        VALUE(UCS_CPUMASK(cpu));
        VALUE(ucs_cpu_is_set(cpu, &set));
        VALUE(ucs_cpu_set_find_lcs(&set));
        VALUE(ucs_cpu_set_is_empty(&set));
        UCS_CPU_CLR(cpu, &set);
        VALUE(ucs_cpu_set_is_empty(&set));
    }
}

static void print_other_macros()
{
    for (int n : {0, 1, 8, 63}) {
        VALUE(UCS_BIT(n));
        VALUE(UCS_MASK(n + 1));
        VALUE(UCP_VERSION(n, n + 1));
        VALUE(ucp_dt_make_contig(n << 25));
    }
    VALUE(ucp_dt_make_iov());
    VALUE(ucp_dt_make_sgl());
    for (ucs_ternary_auto_value_t value : {UCS_NO, UCS_YES, UCS_TRY, UCS_AUTO}) {
        VALUE(ucs_ternary_auto_value_is_yes_or_no(value));
        VALUE(ucs_ternary_auto_value_is_yes_or_try(value));
    }
}

int main()
{
#include "declared.inc" // written by check_headers.py from UCX's headers

    print_statuses();
    print_cpu_sets();
    print_other_macros();
    WORDS(ucs_memory_type_names, UCS_MEMORY_TYPE_UNKNOWN + 2);
    for (int type = 0; type <= UCS_MEMORY_TYPE_UNKNOWN; type++)
        VALUE(ucs_memory_type_descs[type][0] != '\0'); // the wording is each library's own
    WORDS(ucs_thread_mode_names, UCS_THREAD_MODE_LAST);
    WORDS(ucs_async_mode_names, UCS_ASYNC_MODE_LAST + 1);
    WORDS(ucs_log_level_names, UCS_LOG_LEVEL_PRINT + 1);
}
