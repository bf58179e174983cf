/* Uses libucs and libuct through UCX's own headers, in the ways of clients that a test cannot
 * always run: UCC's GPU components, and Mercury. */
#include "../mpi/check.h"

#include <ucs/config/parser.h>
#include <ucs/datastruct/mpool.h>
#include <ucs/datastruct/pgtable.h>
#include <ucs/debug/log_def.h>
#include <ucs/sys/sock.h>
#include <ucs/type/class.h>
#include <uct/api/uct.h>

#include <stdlib.h>
#include <string.h>

#define CHECK_TEXT(text, expected) CHECK(strcmp(text, expected) == 0)

typedef struct {
    int depth;
    char *name;
} inner_t;

typedef struct {
    size_t size;
    inner_t inner;
    unsigned colours;
    ucs_config_allow_list_t allowed;
} outer_t;

static const char *colours[] = {"red", "green", "blue", NULL};

static ucs_config_field_t inner_fields[] = {
    {"DEPTH", "1", "", offsetof(inner_t, depth), UCS_CONFIG_TYPE_INT},
    {"NAME", "none", "", offsetof(inner_t, name), UCS_CONFIG_TYPE_STRING},
    {NULL},
};

static ucs_config_field_t outer_fields[] = {
    {"SIZE", "4k", "", offsetof(outer_t, size), UCS_CONFIG_TYPE_MEMUNITS},
    {"IN_", "DEPTH=-2", "", offsetof(outer_t, inner), UCS_CONFIG_TYPE_TABLE(inner_fields)},
    {"COLOURS", "red,blue", "", offsetof(outer_t, colours), UCS_CONFIG_TYPE_BITMAP(colours)},
    {"ALLOWED", "^a,b", "", offsetof(outer_t, allowed), UCS_CONFIG_TYPE_ALLOW_LIST},
    {NULL},
};

UCS_CONFIG_DECLARE_TABLE(outer_fields, "test", "OUT_", outer_t)

static ucs_status_t fill(outer_t *values)
{
    return ucs_config_parser_fill_opts(values, UCS_CONFIG_GET_TABLE(outer_fields), "APP_LIB_", 0);
}

static void check_name_after(const char *variable, const char *value)
{
    outer_t values;
    setenv(variable, value, true);
    CHECK(fill(&values) == UCS_OK);
    CHECK_TEXT(values.inner.name, value);
    ucs_config_parser_release_opts(&values, outer_fields);
}

static void test_settings(void)
{
    outer_t values, copy;
    CHECK(fill(&values) == UCS_OK);
    CHECK(values.size == 4 * KIB && values.inner.depth == -2 && values.colours == 5);

    CHECK(ucs_config_parser_set_value(&values, outer_fields, NULL, "IN_NAME", "set") == UCS_OK);
    CHECK(ucs_config_parser_set_value(&values, outer_fields, NULL, "IN_D*", "7") == UCS_OK);
    CHECK(ucs_config_parser_set_value(&values, outer_fields, NULL, "OTHER", "") == UCS_ERR_NO_ELEM);
    CHECK(ucs_config_parser_set_value(&values, outer_fields, NULL, "COLOURS", "green,pink") ==
          UCS_ERR_INVALID_PARAM);

    CHECK(ucs_config_clone_table(&values, &copy, outer_fields) == UCS_OK);
    ucs_config_parser_release_opts(&values, outer_fields);
    CHECK(copy.inner.depth == 7 && copy.colours == 5);
    CHECK_TEXT(copy.inner.name, "set");
    CHECK(copy.allowed.mode == UCS_CONFIG_ALLOW_LIST_NEGATE && copy.allowed.array.count == 2);
    CHECK_TEXT(copy.allowed.array.names[1], "b");
    ucs_config_parser_release_opts(&copy, outer_fields);

    /* Each name wins over those before it. */
    check_name_after("LIB_IN_NAME", "first");
    check_name_after("LIB_OUT_NAME", "second");
    check_name_after("APP_LIB_IN_NAME", "third");
    check_name_after("APP_LIB_OUT_NAME", "fourth");
    setenv("LIB_OUT_SIZE", "huge", true);
    CHECK(fill(&values) == UCS_ERR_INVALID_PARAM);
}

static int live_objects;

static void init_object(ucs_mpool_t *pool, void *object, void *chunk)
{
    live_objects++;
}

static void clean_object(ucs_mpool_t *pool, void *object)
{
    live_objects--;
}

static void test_pool(void)
{
    static const ucs_mpool_ops_t ops = {ucs_mpool_hugetlb_malloc, ucs_mpool_hugetlb_free,
                                        init_object, clean_object, NULL};
    ucs_mpool_params_t params;
    ucs_mpool_params_reset(&params);
    params.elem_size = 100;
    params.align_offset = 24;
    params.alignment = 128;
    params.elems_per_chunk = 4;
    params.max_elems = 10;
    params.ops = &ops;
    params.name = "test";
    ucs_mpool_t pool;
    CHECK(ucs_mpool_init(&params, &pool) == UCS_OK && pool.data->ops == &ops);

    char *objects[10];
    for (int i = 0; i < LENGTH(objects); i++) {
        CHECK((objects[i] = ucs_mpool_get(&pool)) && (uintptr_t)(objects[i] + 24) % 128 == 0);
        fill_pattern(objects[i], params.elem_size, i);
    }
    CHECK(!ucs_mpool_get(&pool) && live_objects == 10);
    for (int i = 0; i < LENGTH(objects); i++) {
        CHECK(has_pattern(objects[i], params.elem_size, i));
        CHECK(((ucs_mpool_elem_t *)objects[i])[-1].mpool == &pool);
        ucs_mpool_put(objects[i]);
    }
    ucs_mpool_put(ucs_mpool_get(&pool));
    ucs_mpool_cleanup(&pool, true);
    CHECK(live_objects == 0);
}

static ucs_pgt_dir_t *allocate_directory(const ucs_pgtable_t *table)
{
    return malloc(sizeof(ucs_pgt_dir_t));
}

static void release_directory(const ucs_pgtable_t *table, ucs_pgt_dir_t *directory)
{
    free(directory);
}

static void add_start(const ucs_pgtable_t *table, ucs_pgt_region_t *region, void *sum)
{
    *(ucs_pgt_addr_t *)sum += region->start;
}

static void test_page_table(void)
{
    ucs_pgt_region_t regions[] = {{0x100, 0x200}, {0x200, 0x280}, {0x400, 0x500}, {0x800, 0x900}};
    ucs_pgtable_t table;
    CHECK(ucs_pgtable_init(&table, allocate_directory, release_directory) == UCS_OK);
    for (int i = 0; i < LENGTH(regions); i++)
        CHECK(ucs_pgtable_insert(&table, &regions[i]) == UCS_OK);
    CHECK(ucs_pgtable_insert(&table, &(ucs_pgt_region_t){0x300, 0x410}) == UCS_ERR_ALREADY_EXISTS);
    CHECK(ucs_pgtable_lookup(&table, 0x1ff) == &regions[0]);
    CHECK(ucs_pgtable_lookup(&table, 0x200) == &regions[1]);
    CHECK(!ucs_pgtable_lookup(&table, 0x280));

    ucs_pgt_addr_t sum = 0;
    ucs_pgtable_search_range(&table, 0x1ff, 0x400, add_start, &sum);
    CHECK(sum == 0x700);
    CHECK(ucs_pgtable_remove(&table, &regions[2]) == UCS_OK);
    CHECK(ucs_pgtable_remove(&table, &regions[2]) == UCS_ERR_NO_ELEM);
    CHECK(ucs_pgtable_num_regions(&table) == 3);
    sum = 0;
    ucs_pgtable_purge(&table, add_start, &sum);
    CHECK(sum == 0xb00 && ucs_pgtable_num_regions(&table) == 0);
    ucs_pgtable_cleanup(&table);
}

typedef struct {
    int unused;
} base_t;

typedef struct {
    base_t super;
} derived_t;

static char cleanups[8];

static UCS_CLASS_INIT_FUNC(base_t, ucs_status_t status)
{
    return status;
}

static UCS_CLASS_CLEANUP_FUNC(base_t)
{
    strcat(cleanups, "b");
}

UCS_CLASS_DEFINE(base_t, void)

static UCS_CLASS_INIT_FUNC(derived_t, ucs_status_t base_status, ucs_status_t status)
{
    UCS_CLASS_CALL_SUPER_INIT(base_t, base_status)
    return status;
}

static UCS_CLASS_CLEANUP_FUNC(derived_t)
{
    strcat(cleanups, "d");
}

UCS_CLASS_DEFINE(derived_t, base_t)

static void test_classes(void)
{
    derived_t *object;
    CHECK(UCS_CLASS_NEW(derived_t, &object, UCS_ERR_BUSY, UCS_OK) == UCS_ERR_BUSY);
    CHECK_TEXT(cleanups, "");
    CHECK(UCS_CLASS_NEW(derived_t, &object, UCS_OK, UCS_ERR_BUSY) == UCS_ERR_BUSY);
    CHECK_TEXT(cleanups, "b");
    CHECK(UCS_CLASS_NEW(derived_t, &object, UCS_OK, UCS_OK) == UCS_OK);
    UCS_CLASS_DELETE(derived_t, object)
    CHECK_TEXT(cleanups, "bdb");
}

static char heard[16];

static ucs_log_func_rc_t hear(const char *file, unsigned line, const char *function,
                              ucs_log_level_t level, const ucs_log_component_config_t *component,
                              const char *format, va_list arguments)
{
    vsnprintf(heard, sizeof(heard), format, arguments);
    return UCS_LOG_FUNC_RC_STOP;
}

static void test_log_handlers(void)
{
    ucs_log_push_handler(hear);
    ucs_warn("n=%d", 1);
    ucs_debug("too fine");
    ucs_log_pop_handler();
    ucs_warn("after the handler");
    CHECK_TEXT(heard, "n=1");
}

static void check_address(const char *typed, const char *expected)
{
    struct sockaddr_storage address;
    char text[UCS_SOCKADDR_STRING_LEN];
    ucs_status_t status = ucs_sock_ipportstr_to_sockaddr(typed, 9, &address);
    CHECK((status == UCS_OK) == (expected != NULL));
    if (expected)
        CHECK(strstr(ucs_sockaddr_str((void *)&address, text, sizeof(text)), expected));
}

static void test_addresses(void)
{
    check_address("127.0.0.1", "127.0.0.1:9");
    check_address("127.0.0.1:80", "127.0.0.1:80");
    check_address("[::1]:80", ":80");
    check_address("::1", ":9");
    check_address("127.0.0.1:65536", NULL);
    check_address("localhost", NULL);
}

static bool has_tcp_on_loopback(uct_component_h component, const char *name)
{
    uct_md_config_t *config;
    uct_md_h domain;
    uct_tl_resource_desc_t *resources;
    unsigned count;
    CHECK(uct_md_config_read(component, NULL, NULL, &config) == UCS_OK);
    CHECK(uct_md_open(component, name, config, &domain) == UCS_OK);
    uct_config_release(config);
    CHECK(uct_md_query_tl_resources(domain, &resources, &count) == UCS_OK);
    bool found = false;
    for (unsigned i = 0; i < count; i++) {
        bool is_tcp = strcmp(resources[i].tl_name, "tcp") == 0;
        CHECK(resources[i].dev_type != UCT_DEVICE_TYPE_NET ||
              strcmp(resources[i].dev_name, "memory") != 0);
        found |= is_tcp && resources[i].dev_type == UCT_DEVICE_TYPE_NET &&
                 strcmp(resources[i].dev_name, "lo") == 0;
    }
    uct_release_tl_resource_list(resources);
    uct_md_close(domain);
    return found;
}

/* As hg_info does it. */
static void test_listing_transports(void)
{
    uct_component_h *components;
    unsigned count;
    bool found = false;
    setenv("UCX_TLS", "self", true);
    CHECK(uct_query_components(&components, &count) == UCS_OK);
    for (unsigned i = 0; i < count; i++) {
        uct_component_attr_t component = {.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};
        CHECK(uct_component_query(components[i], &component) == UCS_OK);
        component.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
        component.md_resources = zeroed((component.md_resource_count + 1) * UCT_MD_NAME_MAX);
        CHECK(uct_component_query(components[i], &component) == UCS_OK);
        for (unsigned j = 0; j < component.md_resource_count && !found; j++)
            found = has_tcp_on_loopback(components[i], component.md_resources[j].md_name);
        free(component.md_resources);
    }
    uct_release_component_list(components);
    CHECK(found);
}

int main(void)
{
    test_settings();
    test_pool();
    test_page_table();
    test_classes();
    test_log_handlers();
    test_addresses();
    test_listing_transports();
    report_passed(0);
    return EXIT_SUCCESS;
}
