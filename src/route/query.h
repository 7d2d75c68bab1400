/* The options after a URL's question mark. */
#ifndef TL_ROUTE_QUERY_H
#define TL_ROUTE_QUERY_H

#include "route/settings.h"

tallis_status tl_query_read(tl_settings *settings, tl_slice query, tallis_error *error);

#endif
