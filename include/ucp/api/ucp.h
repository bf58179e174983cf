/* The UCP API, with the names, values and layouts of UCX 1.22. Programs include this header; the
 * ones below each cover a topic.
 *
 * A structure that begins with a mask is read or filled only where the mask says, so its other
 * members may be left uninitialised. */
#ifndef WEFT_UCP_H
#define WEFT_UCP_H

#include <ucp/api/ucp_am.h>
#include <ucp/api/ucp_compat.h>
#include <ucp/api/ucp_context.h>
#include <ucp/api/ucp_datatype.h>
#include <ucp/api/ucp_def.h>
#include <ucp/api/ucp_endpoint.h>
#include <ucp/api/ucp_listener.h>
#include <ucp/api/ucp_memory.h>
#include <ucp/api/ucp_request.h>
#include <ucp/api/ucp_rma.h>
#include <ucp/api/ucp_stream.h>
#include <ucp/api/ucp_tag.h>
#include <ucp/api/ucp_version.h>
#include <ucp/api/ucp_worker.h>

#include <sys/types.h>

#endif
