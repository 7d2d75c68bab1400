/* Picks the visitor from among the addresses that a line has. */
#include "tools/import/reader.h"

/* Of two addresses side by side, the forwarded one is a list, or else the one that is public. */
static bool tell_adjacent_apart(tl_log_reader *reader, tl_view *view)
{
    tl_slice first = view->fields[TL_FIELD_PEER];
    tl_slice second = view->fields[TL_FIELD_ADJACENT];
    tl_visitor one = view->visitor;
    tl_visitor other = tl_visitor_of(reader, second);
    bool second_is_peer = tl_slice_has(first, ",") || one.kind == TL_VISITOR_ABSENT;
    if (!second_is_peer && !tl_slice_has(second, ",") && other.kind != TL_VISITOR_ABSENT) {
        if (one.kind == other.kind && one.hash != other.hash && one.kind == TL_VISITOR_PUBLIC)
            return false;
        second_is_peer = other.kind == TL_VISITOR_PRIVATE;
    }
    view->fields[TL_FIELD_PEER] = second_is_peer ? second : first;
    view->visitor = second_is_peer ? other : one;
    tl_view_set(view, TL_FIELD_FORWARDED, second_is_peer ? first : second);
    return true;
}

static tl_visitor forwarded_in(tl_log_reader *reader, tl_view *view)
{
    tl_view_read_rest(reader, view);
    tl_visitor found = tl_visitor_in(reader, view, TL_FIELD_FORWARDED);
    if (found.kind == TL_VISITOR_ABSENT)
        found = tl_visitor_in(reader, view, TL_FIELD_REAL_IP);
    if (found.kind == TL_VISITOR_NAME)
        found.kind = TL_VISITOR_INVALID;
    return found;
}

/* view->visitor is the peer, if the line's head has one. */
static tl_visitor choose(tl_log_reader *reader, tl_view *view)
{
    if (reader->choice == TALLIS_VISITS_PEER) {
        tl_view_read_rest(reader, view);
        return tl_visitor_in(reader, view,
                             tl_view_has(view, TL_FIELD_PEER) ? TL_FIELD_PEER : TL_FIELD_CLIENT);
    }
    tl_visitor client = tl_visitor_in(reader, view, TL_FIELD_CLIENT);
    tl_visitor nearest = client.kind != TL_VISITOR_ABSENT ? client : view->visitor;
    bool is_proxy = nearest.kind == TL_VISITOR_PRIVATE || nearest.kind == TL_VISITOR_ABSENT;
    if (reader->choice == TALLIS_VISITS_AUTO && !is_proxy)
        return nearest;

    tl_visitor forwarded = forwarded_in(reader, view);
    if (forwarded.kind != TL_VISITOR_ABSENT)
        return forwarded;
    client = tl_visitor_in(reader, view, TL_FIELD_CLIENT);
    if (client.kind != TL_VISITOR_ABSENT)
        return client;
    bool could_be_forwarded =
        tl_view_has(view, TL_FIELD_FORWARDED) || tl_view_has(view, TL_FIELD_REAL_IP);
    return reader->choice == TALLIS_VISITS_AUTO || could_be_forwarded ? nearest : forwarded;
}

bool tl_view_pick_visitor(tl_log_reader *reader, tl_view *view)
{
    if (tl_view_has(view, TL_FIELD_ADJACENT) && !tell_adjacent_apart(reader, view))
        return false;
    view->visitor = choose(reader, view);
    return view->visitor.kind >= TL_VISITOR_NAME;
}

bool tl_view_ignores_forwarded(tl_log_reader *reader, tl_view *view)
{
    tl_visitor forwarded = forwarded_in(reader, view);
    return forwarded.kind == TL_VISITOR_PUBLIC && forwarded.hash != view->visitor.hash;
}
