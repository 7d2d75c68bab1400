/* Writing a span to the site. Its parts follow one another on the driver, while the import goes on
 * adding lines to its window. Until the commit ends, the window must not advance. */
#ifndef TL_VISITS_COMMIT_H
#define TL_VISITS_COMMIT_H

#include "features/visits/feed.h"

/* Starts on the verdict's span. The feed has no other commit. */
tallis_status tl_commit_start(tl_feed *feed, const tl_verdict *verdict, tallis_error *error);

/* Waits until the feed's commit, if it has one, has written its span or has found that another
 * import changed the branch. Either way the ledger is then up to date. */
tallis_status tl_commit_end(tl_feed *feed, tallis_error *error);

/* Waits only for the part in flight. The ledger is then of no use. */
void tl_commit_abandon(tl_feed *feed);

#endif
