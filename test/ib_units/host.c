#include "host.h"

#include <hwloc.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    DEPTH_MAX = 16
};

/* An object's tag needs the CPUs and buses below it, so it is written after its children. */
typedef struct {
    const char *type;
    unsigned first_node, first_bus;
    FILE *children;
    char *text;
    size_t length;
} object_t;

static object_t open_objects[DEPTH_MAX];
static unsigned depth, nodes, buses, first_cpu;

static void open_object(const char *type)
{
    object_t *object = &open_objects[depth++];
    *object = (object_t){.type = type, .first_node = nodes, .first_bus = buses};
    object->children = open_memstream(&object->text, &object->length);
}

static FILE *innermost(void)
{
    return open_objects[depth - 1].children;
}

static void write_set(const char *name, unsigned first, unsigned end)
{
    hwloc_bitmap_t set = hwloc_bitmap_alloc();
    hwloc_bitmap_set_range(set, first, end - 1);
    char text[512];
    hwloc_bitmap_snprintf(text, sizeof(text), set);
    fprintf(innermost(), " %s=\"%s\" complete_%s=\"%s\"", name, text, name, text);
    hwloc_bitmap_free(set);
}

static void write_sets(unsigned first_node)
{
    write_set("cpuset", first_cpu + first_node, first_cpu + nodes);
    write_set("nodeset", first_node, nodes);
}

static void write_leaf(const char *type, unsigned index)
{
    fprintf(innermost(), "<object type=\"%s\" os_index=\"%u\"", type, index);
    write_sets(nodes - 1);
    fputs("/>\n", innermost());
}

static void close_object(void)
{
    object_t *object = &open_objects[--depth];
    fclose(object->children);
    fprintf(innermost(), "<object type=\"%s\"", object->type);
    if (strcmp(object->type, "Bridge") != 0) {
        write_sets(object->first_node);
    } else {
        bool is_port = strcmp(open_objects[depth - 1].type, "Bridge") == 0;
        fprintf(innermost(), " bridge_type=\"%d-1\" bridge_pci=\"0000:[%02x-%02x]\"", is_port,
                object->first_bus, buses);
    }
    fprintf(innermost(), ">\n%s</object>\n", object->text);
    free(object->text);
}

void host_close(unsigned count)
{
    while (count--)
        close_object();
}

void host_socket(void)
{
    open_object("Package");
}

void host_node(void)
{
    open_object("Group");
    unsigned node = nodes++;
    write_leaf("NUMANode", node);
    write_leaf("PU", first_cpu + node);
}

void host_bridge(void)
{
    buses++;
    open_object("Bridge");
}

static void add_device(const char *class_and_vendor, bus_id_t id)
{
    host_bridge();
    snprintf(id, sizeof(bus_id_t), "0000:%02x:00.0", buses);
    fprintf(innermost(),
            "<object type=\"PCIDev\" pci_busid=\"%s\" pci_type=\"%s:0001] [0000:0000] 00\"/>\n", id,
            class_and_vendor);
    close_object();
}

void host_gpu(bus_id_t id)
{
    add_device("0302 [10de", id);
}

void host_card(bus_id_t id)
{
    add_device("0207 [15b3", id);
}

void host_console(void)
{
    bus_id_t id;
    add_device("0300 [1a03", id);
}

void host_begin(void)
{
    first_cpu = sched_getcpu();
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(first_cpu, &only);
    if (sched_setaffinity(0, sizeof(only), &only))
        abort();

    open_objects[depth++] = (object_t){"", .children = fdopen(memfd_create("host", 0), "w")};
    fputs("<?xml version=\"1.0\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n"
          "<topology version=\"2.0\">\n",
          innermost());
    open_object("Machine");
}

void host_end(void)
{
    host_close(depth - 1);
    fputs("</topology>\n", innermost());
    fflush(innermost());

    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fileno(innermost()));
    setenv("HWLOC_XMLFILE", path, 1);
}
