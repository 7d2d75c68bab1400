/* The server's side of an import: reading the ledger and writing spans. These calls block. */
#ifndef TL_VISITS_COMMIT_H
#define TL_VISITS_COMMIT_H

#include "features/visits/ledger.h"
#include "features/visits/site.h"
#include "features/visits/window.h"

/* A log on its way to a site. Start with it zeroed, and set the first three. */
typedef struct tl_feed {
    tallis_client *client;
    tl_buffer key; /* PREFIX SITE */
    tl_site_wish wish;

    tl_site site;
    tl_ledger ledger;
    uint64_t counted;
    uint64_t expired;
    tl_sketch sketch; /* empty between uses */
    tl_trail trail;
    tl_window window;
} tl_feed;

/* Gets the site's settings, creating it if need be. */
tallis_status tl_feed_open_site(tl_feed *feed, tallis_error *error);

/* Reads the ledger of the trail's family. */
tallis_status tl_feed_read_ledger(tl_feed *feed, tallis_error *error);

/* Writes the verdict's span, or as much as it can before another import changes the branch. Either
 * way the ledger is then up to date. */
tallis_status tl_feed_write(tl_feed *feed, const tl_verdict *verdict, tallis_error *error);

#endif
