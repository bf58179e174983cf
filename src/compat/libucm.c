/* Open MPI reports unmapped memory through these, and warns of data corruption unless they say
 * that its reports get through. No cache of Weft's depends on being told, so that is safe to say.
 */
#include <ucs/type/status.h>

#include <stddef.h>

void ucm_set_external_event(int events);
ucs_status_t ucm_test_events(int events);
ucs_status_t ucm_test_external_events(int events);
void ucm_vm_munmap(void *address, size_t length);

void ucm_set_external_event(int events)
{
}

ucs_status_t ucm_test_events(int events)
{
    return UCS_OK;
}

ucs_status_t ucm_test_external_events(int events)
{
    return UCS_OK;
}

void ucm_vm_munmap(void *address, size_t length)
{
}
