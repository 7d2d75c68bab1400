/* Entries: what visits_entries.lua adds to a site. A day's entry comes before those of its hours.
 */
#ifndef TL_VISITS_ENTRY_H
#define TL_VISITS_ENTRY_H

#include "features/visits/site.h"

/* When a day's keys expire, in milliseconds since 1970, or 0 for never. */
int64_t tl_entry_expiry(const tl_site *site, int32_t day);

/* Each declares an entry's keys and packs all of it but the update of its visitors, which the
 * caller packs next. */
void tl_entry_day(tl_request *request, const tl_op *op, const tl_site *site, int32_t day);
void tl_entry_hour(tl_request *request, const tl_op *op, const tl_site *site, tl_hour hour,
                   int64_t views);

#endif
