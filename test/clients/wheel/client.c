/* The part of a wheel that calls UCX. */
const char *ucp_get_version_string(void);
void ucs_unknown_to_weft(void);
const char *client_ucp_version(void);

const char *client_ucp_version(void)
{
#ifdef NEEDS_MORE
    ucs_unknown_to_weft();
#endif
    return ucp_get_version_string();
}
