#include "ledger.h"

#include <stdio.h>

ledger_t *ledger;

connection_t *partner_of(const life_t *life, const connection_t *connection)
{
    life_t *peer = &ledger->lives[connection->peer];
    if (connection->ordinal == NONE)
        return connection->partner == NONE ? NULL : &peer->connections[connection->partner];
    for (int i = 0; i < peer->connection_count; i++) {
        connection_t *other = &peer->connections[i];
        if (other->peer == life_number(life) && other->ordinal == connection->ordinal)
            return other;
    }
    return NULL;
}

bool is_cut_off(const life_t *life, const connection_t *connection)
{
    if (ledger->lives[connection->peer].fate != ALIVE || connection->rejected)
        return true;
    const connection_t *partner = connection->ordinal == NONE ? partner_of(life, connection) : NULL;
    return partner && partner->closure != OPEN;
}

bool is_excused(const life_t *life, const connection_t *connection)
{
    return connection->closure == FORCED || is_cut_off(life, connection);
}

static const char *describe_connection(const life_t *life, int number)
{
    static const char *const closures[] = {"open", "closed", "closed by force"};
    static const char *const fates[] = {"unborn", "alive", "left", "killed"};
    static char text[128];
    if (number == NONE)
        return "";
    const connection_t *connection = &life->connections[number];
    snprintf(text, sizeof(text), " on endpoint %d (%s, by %s) to life %d (%s)", number,
             closures[connection->closure], connection->ordinal == NONE ? "listener" : "address",
             connection->peer, fates[ledger->lives[connection->peer].fate]);
    return text;
}

const char *describe(const life_t *life, const entry_t *entry)
{
    static const char *const kinds[KINDS] = {"tagged send",
                                             "active message",
                                             "stream send",
                                             "put",
                                             "get",
                                             "atomic",
                                             "flush",
                                             "worker flush",
                                             "close",
                                             "tagged receive",
                                             "receive of an active message",
                                             "stream receive"};
    static char texts[2][384];
    static unsigned next;
    char *text = texts[next++ % 2];
    snprintf(text, sizeof(*texts), "[life %d, #%d: %s of %zu bytes%s%s: %s]", life_number(life),
             (int)(entry - life->entries), kinds[entry->kind], entry->length,
             describe_connection(life, entry->connection),
             entry->cancel_asked ? ", cancel asked" : "", ucs_status_string(entry->status));
    return text;
}

static bool is_message(const entry_t *entry)
{
    return entry->kind == TAG_SEND || entry->kind == AM_SEND;
}

static bool arrived(const entry_t *message)
{
    return message->arrival == UCS_OK || message->arrival == UCS_ERR_MESSAGE_TRUNCATED;
}

/* Whether what a life was told had been sent must arrive. */
static bool keeps_its_word(const life_t *life)
{
    return life->fate != KILLED && !life->impatient;
}

static const char *entry_debt(const life_t *life, const entry_t *entry)
{
    bool may_wait = entry->kind == TAG_RECEIVE || entry->kind == STREAM_RECEIVE;
    ucs_status_t status = entry->status;
    if (status == UCS_INPROGRESS && life->fate == ALIVE && (!may_wait || entry->cancel_asked))
        return "has not ended";
    if (is_message(entry) && status == UCS_OK && keeps_its_word(life) &&
        receiver_of(life, entry)->fate == ALIVE && !arrived(entry) &&
        entry->arrival != UCS_ERR_NO_MESSAGE)
        return entry->arrival == UCS_INPROGRESS ? "has not arrived" : "failed at its receiver";
    return NULL;
}

static const char *connection_debt(const life_t *life, const connection_t *connection)
{
    if (life->fate != ALIVE || connection->closure != OPEN)
        return NULL;
    if (connection->has_handler && !connection->handled && is_cut_off(life, connection))
        return "the error handler has not run";
    const connection_t *partner = partner_of(life, connection);
    if (partner && connection->met_peer && keeps_its_word(&ledger->lives[connection->peer]) &&
        connection->stream_received < partner->stream_sent)
        return "some of the stream has not arrived";
    return NULL;
}

int count_owed(bool print)
{
    int count = 0;
    const char *debt;
    for (const life_t *life = ledger->lives; life < ledger->lives + LIVES_MAX; life++) {
        if (life->fate == ALIVE && !life->resting && ++count && print)
            printf("life %d is stuck at step %d\n", life_number(life), life->step);
        for (int i = 0; i < life->entry_count; i++)
            if ((debt = entry_debt(life, &life->entries[i])) && ++count <= 40 && print)
                printf("%s %s\n", describe(life, &life->entries[i]), debt);
        for (int i = 0; i < life->connection_count; i++)
            if ((debt = connection_debt(life, &life->connections[i])) && ++count <= 40 && print)
                printf("life %d%s: %s\n", life_number(life), describe_connection(life, i), debt);
    }
    return count;
}

/* An earlier message of the endpoint, which this one's receive should have taken instead. */
static const entry_t *overtaken_by(const life_t *life, const entry_t *message)
{
    const entry_t *receive = &receiver_of(life, message)->entries[message->receive];
    for (const entry_t *earlier = life->entries; earlier < message; earlier++)
        if (earlier->kind == TAG_SEND && earlier->connection == message->connection &&
            !((earlier->tag ^ receive->tag) & receive->mask) && arrived(earlier) &&
            earlier->receive > message->receive)
            return earlier;
    return NULL;
}

/* A forced close may cancel a send that its receiver has just finished reading. */
static bool was_cancelled(const life_t *life, const entry_t *message)
{
    return message->status == UCS_ERR_CANCELED &&
           life->connections[message->connection].closure != FORCED;
}

int count_wrong_arrivals(void)
{
    int count = 0;
    for (const life_t *life = ledger->lives; life < ledger->lives + LIVES_MAX; life++) {
        for (int i = 0; i < life->entry_count; i++) {
            const entry_t *message = &life->entries[i], *earlier;
            if (!is_message(message) || !arrived(message))
                continue;
            if (was_cancelled(life, message) && ++count)
                printf("%s was received\n", describe(life, message));
            if (message->kind == TAG_SEND && (earlier = overtaken_by(life, message)) && ++count)
                printf("%s overtook %s\n", describe(life, message), describe(life, earlier));
        }
    }
    return count;
}
