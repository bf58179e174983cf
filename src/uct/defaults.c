/* What stands in for the operations that a transport leaves out. */
#include "uct/transport.h"

static ucs_status_t empty_key(const uct_context_t *context, const void *address, size_t length,
                              unsigned access, uct_key_t *key)
{
    key->length = 0;
    return UCS_OK;
}

/* clang-format off */
static bool nothing_shared(uct_context_t *context, uct_transport_id_t id, uct_reason_t why)
    { return true; }
static uct_input_t unknown_input(uct_iface_t *iface) { return UCT_INPUT_UNKNOWN; }
static size_t no_section(uct_iface_t *iface, void *section) { return 0; }
static int no_parameters(uct_iface_t *iface, uct_handshake_t *handshake) { return 0; }
static bool never(uct_link_t *link) { return false; }
static void nothing_held(uct_link_t *link) {}
static void nothing_open(uct_iface_t *iface) {}
static void just_wait(uct_iface_t *iface, uct_handshake_t *handshake) {}
static void nothing_cached(uct_iface_t *iface, const uct_identity_t *peer) {}
static void no_notes(const uct_context_t *context, unsigned device, FILE *stream) {}
static void no_findings(uct_iface_t *iface, const uct_identity_t *peer, const char *prefix,
                        FILE *stream) {}
static void same_section(void *section, size_t length) {}
/* clang-format on */

uct_ops_t uct_ops_with_defaults(const uct_ops_t *listed)
{
    uct_ops_t ops = *listed;
    ops.attach = ops.attach ?: nothing_shared;
    ops.close = ops.close ?: nothing_open;
    ops.input = ops.input ?: unknown_input;
    ops.describe.print_device = ops.describe.print_device ?: no_notes;
    ops.describe.print_peer = ops.describe.print_peer ?: no_findings;
    ops.describe.imagine_neighbour = ops.describe.imagine_neighbour ?: same_section;
    ops.lane.address = ops.lane.address ?: no_section;
    ops.lane.offer = ops.lane.offer ?: no_parameters;
    ops.lane.agree = ops.lane.agree ?: no_parameters;
    ops.lane.established = ops.lane.established ?: just_wait;
    ops.lane.drain = ops.lane.drain ?: nothing_held;
    ops.lane.halt = ops.lane.halt ?: nothing_held;
    ops.lane.lingering = ops.lane.lingering ?: never;
    ops.copier.pack_key = ops.copier.pack_key ?: empty_key;
    ops.copier.forget = ops.copier.forget ?: nothing_cached;
    return ops;
}
