#include "features/visits/zone.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "features/visits/calendar.h"

/* A zone's file is in TZif format (RFC 8536): a header and a block with 32-bit times, the same
 * again with 64-bit times, and then the rule between newlines. */
enum {
    FILE_MAX = 1 << 16,
    HEADER_SIZE = 44,
    COUNTS_AT = 20,
    TYPE_SIZE = 6
};

typedef struct block {
    size_t transitions;
    size_t types;
    size_t leap_seconds;
    const char *times;
    const char *type_indexes;
    const char *type_table;
} block;

static uint64_t big_endian(const char *bytes, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | (unsigned char)bytes[i];
    return number;
}

static bool take_block(tl_slice *file, size_t time_size, block *out)
{
    if (file->size < HEADER_SIZE || memcmp(file->data, "TZif", 4) != 0)
        return false;
    size_t counts[6];
    for (size_t i = 0; i < TL_COUNT(counts); i++) {
        counts[i] = big_endian(file->data + COUNTS_AT + 4 * i, 4);
        if (counts[i] > FILE_MAX)
            return false;
    }
    *out = (block){.leap_seconds = counts[2], .transitions = counts[3], .types = counts[4]};
    size_t size = HEADER_SIZE + out->transitions * (time_size + 1) + out->types * TYPE_SIZE +
                  counts[5] + out->leap_seconds * (time_size + 4) + counts[1] + counts[0];
    if (size > file->size)
        return false;
    out->times = file->data + HEADER_SIZE;
    out->type_indexes = out->times + out->transitions * time_size;
    out->type_table = out->type_indexes + out->transitions;
    *file = (tl_slice){file->data + size, file->size - size};
    return true;
}

static bool read_stretches(tl_zone *zone, const block *data)
{
    int64_t start_s = INT64_MIN;
    for (size_t i = 0; i < zone->count; i++) {
        size_t type = i == 0 ? 0 : (unsigned char)data->type_indexes[i - 1];
        int64_t end_s =
            i < data->transitions ? (int64_t)big_endian(data->times + 8 * i, 8) : INT64_MAX;
        if (type >= data->types || end_s < start_s)
            return false;
        int32_t offset_s = (int32_t)big_endian(data->type_table + type * TYPE_SIZE, 4);
        if (offset_s <= -TL_DAY_S || offset_s >= TL_DAY_S)
            return false;
        zone->stretches[i] = (tl_stretch){start_s, end_s, offset_s};
        start_s = end_s;
    }
    return true;
}

static tl_zone *new_zone(const char *name, size_t count)
{
    tl_zone *zone = calloc(1, sizeof *zone + count * sizeof *zone->stretches);
    if (zone) {
        memcpy(zone->name, name, strlen(name) + 1);
        zone->count = count;
        zone->stretches[0] = (tl_stretch){INT64_MIN, INT64_MAX, 0};
    }
    return zone;
}

static tallis_status unknown(const char *name, tallis_error *error)
{
    return tl_fail(error, TALLIS_INVALID,
                   "'%.80s' is not a time zone in this system's tzdata; give an IANA name such as "
                   "Europe/Paris",
                   name);
}

static tallis_status parse(const char *name, tl_slice file, tl_zone **out, tallis_error *error)
{
    block data;
    if (!take_block(&file, 4, &data) || !take_block(&file, 8, &data) || data.leap_seconds > 0 ||
        !tl_slice_skip(&file, "\n"))
        return unknown(name, error);
    tl_zone *zone = new_zone(name, data.transitions + 1);
    if (!zone)
        return tl_fail_memory(error);
    tl_slice rule = tl_slice_cut(&file, '\n');
    zone->has_rule = rule.size > 0;
    if (!read_stretches(zone, &data) ||
        (zone->has_rule && !tl_zone_rule_parse(rule, &zone->rule))) {
        free(zone);
        return tl_fail(error, TALLIS_INVALID, "the file of time zone '%s' is damaged", name);
    }
    *out = zone;
    return TALLIS_OK;
}

/* A name may come from the server, so it cannot leave the folder. Names that start in lower case,
 * such as "localtime", are not IANA's and can differ between hosts. */
static bool is_plausible(const char *name)
{
    size_t size =
        strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789/_+-");
    return name[size] == '\0' && size <= TL_ZONE_NAME_MAX && name[0] >= 'A' && name[0] <= 'Z' &&
           !strstr(name, "//");
}

static tallis_status load_file(const char *name, char *content, tl_zone **zone, tallis_error *error)
{
    const char *folder = secure_getenv("TZDIR");
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder && *folder ? folder : "/usr/share/zoneinfo",
                   name);
    FILE *file = fopen(path, "rbe");
    if (!file && (errno == ENOENT || errno == ENOTDIR))
        return unknown(name, error);
    if (!file)
        return tl_fail(error, TALLIS_NO_RESOURCES, "cannot read %.200s: %s", path,
                       tl_errno_text(errno));
    size_t size = fread(content, 1, FILE_MAX, file);
    (void)fclose(file);
    return parse(name, (tl_slice){content, size}, zone, error);
}

tallis_status tl_zone_load(const char *name, tl_zone **zone, tallis_error *error)
{
    *zone = NULL;
    if (!is_plausible(name))
        return unknown(name, error);
    if (strcmp(name, "UTC") == 0) {
        *zone = new_zone(name, 1);
        return *zone ? TALLIS_OK : tl_fail_memory(error);
    }
    char *content = malloc(FILE_MAX);
    tallis_status status = content ? load_file(name, content, zone, error) : tl_fail_memory(error);
    free(content);
    return status;
}

tl_stretch tl_zone_stretch(const tl_zone *zone, int64_t time_s)
{
    size_t low = 0;
    size_t high = zone->count - 1;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (time_s < zone->stretches[middle].end_s)
            high = middle;
        else
            low = middle + 1;
    }
    tl_stretch stretch = zone->stretches[low];
    if (low == zone->count - 1 && zone->has_rule) {
        stretch = tl_zone_rule_stretch(&zone->rule, time_s);
        stretch.start_s = TL_MAX(stretch.start_s, zone->stretches[low].start_s);
    }
    /* Only Liberia, until 1972, had an offset with seconds in it. */
    stretch.offset_s -= stretch.offset_s % TL_MINUTE_S;
    return stretch;
}

bool tl_zone_equal(const tl_zone *one, const tl_zone *other)
{
    /* By then both have followed their rules through every kind of year. */
    const int64_t year_2200_s = INT64_C(7258118400);
    for (int64_t time_s = 0; one != other && time_s < year_2200_s;) {
        tl_stretch first = tl_zone_stretch(one, time_s);
        tl_stretch second = tl_zone_stretch(other, time_s);
        if (first.offset_s != second.offset_s)
            return false;
        time_s = TL_MIN(first.end_s, second.end_s);
    }
    return true;
}
