/* The version of the UCP API that these headers describe. */
#ifndef WEFT_UCP_VERSION_H
#define WEFT_UCP_VERSION_H

#define UCP_API_MAJOR 1
#define UCP_API_MINOR 22

/* One number that orders versions, also in #if. */
#define UCP_VERSION_MAJOR_SHIFT 24
#define UCP_VERSION_MINOR_SHIFT 16
#define UCP_VERSION(major, minor)                                                                  \
    ((major) * (1 << UCP_VERSION_MAJOR_SHIFT) + (minor) * (1 << UCP_VERSION_MINOR_SHIFT))
#define UCP_API_VERSION UCP_VERSION(UCP_API_MAJOR, UCP_API_MINOR)

#endif
