/* The settings behind a ucp_config_t. */
#pragma once

#include "ucs/config/settings.h"

#include <ucp/api/ucp.h>

const ucs_settings_t *ucp_config_settings(const ucp_config_t *config);
