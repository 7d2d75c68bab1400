/* A log on its way to a site, and what it reads from the server. These calls block. */
#ifndef TL_VISITS_FEED_H
#define TL_VISITS_FEED_H

#include "features/visits/ledger.h"
#include "features/visits/site.h"
#include "features/visits/window.h"

/* Start with it zeroed, and set the first three. */
typedef struct tl_feed {
    tallis_client *client;
    tl_buffer key; /* PREFIX SITE */
    tl_site_wish wish;

    tl_site site;
    tl_ledger ledger;
    struct tl_commit *commit; /* the span that is being written, or NULL */
    uint64_t counted;
    uint64_t expired;
    tl_trail trail;
    tl_window window;
} tl_feed;

/* Makes an op on the site. */
void *tl_feed_op(const tl_feed *feed, const tl_kind *kind, tallis_status *status,
                 tallis_error *error);

/* Packs the name of the trail's family. */
void tl_feed_pack_family(const tl_feed *feed, tl_buffer *out);

/* Gets the site's settings, creating it if need be. */
tallis_status tl_feed_open_site(tl_feed *feed, tallis_error *error);

tallis_status tl_feed_read_ledger(tl_feed *feed, tallis_error *error);

#endif
