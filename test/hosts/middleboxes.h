/* What may stand between ranks 0 and 1 in the place of a plain cable. */
#pragma once

#include "site.h"

/* Each of these joins two hosts by an eth0 at 192.0.2.x. Every rank calls it together. */

/* Rank 0 relays the packets, as not every kernel has netem. The delay is that of a round trip. */
void lay_long_cable(double delay, unsigned loss_percent);

/* Through a router. Rank 0 can then hold that to a rate, such as "20mbit", with a second's queue.
 */
void lay_routed_cable(void);
void narrow_router(const char *rate);

/* Runs a proxy in this rank, from a port of 192.0.2.1 to the same port at host_address(). It holds
 * up each answer of the server's by `lag` seconds. As most do, it passes a reset on as a close. */
void start_proxy(uint16_t port, double lag);

/* Closes the proxy's connections in good order. */
void hang_up_proxy(void);
void stop_proxy(void);
