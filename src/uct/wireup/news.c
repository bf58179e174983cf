/* One line when a peer can no longer be reached over a NIC, and one when it can again. */
#include "uct/wireup/state.h"

#include "ucs/clock.h"
#include "ucs/log/log.h"

#include <inttypes.h>
#include <stdio.h>

/* A worker logs this many in a row, and then one in each interval. */
#define LINE_INTERVAL (6 * UCS_SECOND)
enum {
    LINES_IN_A_ROW = 10
};

static uint32_t bit_of(const uct_connection_t *connection, const uct_nic_t *nic)
{
    return UCS_BIT(nic - connection->worker->nics);
}

static void tell(const uct_connection_t *connection, const uct_nic_t *nic, const char *what)
{
    __auto_type news = &connection->worker->wireup->news;
    uint64_t now = ucs_now();
    bool aloud = news->paid_at < now + (LINES_IN_A_ROW - 1) * LINE_INTERVAL;
    char unsaid[64] = "";
    if (aloud && news->unsaid)
        snprintf(unsaid, sizeof(unsaid), " (%u such lines were left out)", news->unsaid);
    news->unsaid = aloud ? 0 : news->unsaid + 1;
    if (aloud)
        news->paid_at = ucs_max(news->paid_at, now) + LINE_INTERVAL;
    ucs_log_line(aloud ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DIAG,
                 "%s: the link to worker %016" PRIx64 " on %s %s%s",
                 uct_transports[nic->transport]->name, connection->peer, nic->device, what, unsaid);
}

void uct_news_lost(uct_connection_t *connection, uct_nic_t *nic, const char *cause,
                   const uct_nic_t *successor)
{
    if (connection->lost_nics & bit_of(connection, nic))
        return;
    connection->lost_nics |= bit_of(connection, nic);
    nic->lost++;
    char what[2 * UCT_REASON_MAX];
    snprintf(what, sizeof(what), "is lost: %s%s%s", cause, successor ? "; going on over " : "",
             successor ? successor->device : "");
    tell(connection, nic, what);
}

void uct_news_back(uct_connection_t *connection, const uct_nic_t *nic)
{
    if (connection->lost_nics & bit_of(connection, nic))
        tell(connection, nic, "is back");
    connection->lost_nics &= ~bit_of(connection, nic);
}
