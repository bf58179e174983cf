/* Open MPI asks for UCT's components whenever it starts, and prints a line if that fails. Told
 * that there are none, it quietly leaves the rest of UCT alone. */
#include <ucs/type/status.h>

#include <stddef.h>

ucs_status_t uct_query_components(void ***components_p, unsigned *count_p);
void uct_release_component_list(void **components);

ucs_status_t uct_query_components(void ***components_p, unsigned *count_p)
{
    *components_p = NULL;
    *count_p = 0;
    return UCS_OK;
}

void uct_release_component_list(void **components)
{
}
