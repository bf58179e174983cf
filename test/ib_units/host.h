/* Describes an imaginary host to hwloc, through the XML file that HWLOC_XMLFILE names. */
#pragma once

#include "uct/ib/topology.h"

typedef char bus_id_t[UCT_IB_BUS_ID_SIZE];

/* Pins the calling thread, whose CPU becomes the first NUMA node's. Each node has one CPU. */
void host_begin(void);
void host_end(void);

/* Each of these lasts until host_close() ends it. */
void host_socket(void);
void host_node(void);
void host_bridge(void); /* a host bridge, or within one a root port or a switch's port */
void host_close(unsigned count);

/* Each of these sits behind a port of its own. */
void host_gpu(bus_id_t id);
void host_card(bus_id_t id);
void host_console(void);
