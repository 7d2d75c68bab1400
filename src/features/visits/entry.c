#include "features/visits/entry.h"

enum {
    ENTRY_VALUES = 6
};

int64_t tl_entry_expiry(const tl_site *site, int32_t day)
{
    if (site->retention_ms == 0)
        return 0;
    return tl_day_end(site->zone, day) * 1000 + site->retention_ms;
}

void tl_entry_day(tl_request *request, const tl_op *op, const tl_site *site, int32_t day)
{
    tl_site_declare(request, op, tl_site_key_day_visitors(day));
    tl_pack_array(&request->args, ENTRY_VALUES);
    tl_pack_int(&request->args, tl_day_order(day));
    tl_pack_decimal(&request->args, tl_entry_expiry(site, day));
    tl_pack_decimal(&request->args, day);
    tl_pack_bool(&request->args, false);
}

void tl_entry_hour(tl_request *request, const tl_op *op, const tl_site *site, tl_hour hour,
                   int64_t views)
{
    tl_site_declare(request, op, tl_site_key_hour_visitors(hour));
    tl_site_declare(request, op, tl_site_key_views(hour.day));
    tl_pack_array(&request->args, ENTRY_VALUES);
    tl_pack_int(&request->args, tl_hour_order(hour));
    tl_pack_decimal(&request->args, tl_entry_expiry(site, hour.day));
    tl_pack_bytes(&request->args, tl_text(tl_hour_show(hour).text));
    tl_pack_decimal(&request->args, views);
}
