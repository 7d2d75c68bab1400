/* A site's settings, and what a client remembers of them. */
#include "features/visits/visits.h"

#include <pthread.h>
#include <stdlib.h>
#include <uthash.h>

#include "base/arguments.h"
#include "engine/expiring.h"
#include "engine/kinds.h"
#include "runtime/client.h"
#include "runtime/service.h"
#include "scripts.h"

enum {
    SITES_MAX = 1 << 16,
    EXCLUDE_ALL = TALLIS_VISITS_ASSETS | TALLIS_VISITS_BOTS | TALLIS_VISITS_ERRORS
};

/* Asking again this often keeps the estimate of the server's clock true. */
#define RECALL_FOR (60 * TL_SECOND)

typedef struct known_site {
    UT_hash_handle hh;
    tl_site site;
    tl_time until;
    char key[];
} known_site;

struct tl_sites {
    tl_service service;
    pthread_mutex_t mutex;
    known_site *known; /* oldest first */
};

static tallis_status sites_create(tallis_client *client, tl_service **service, tallis_error *error)
{
    (void)client;
    tl_sites *sites = calloc(1, sizeof *sites);
    if (!sites)
        return tl_fail_memory(error);
    pthread_mutex_init(&sites->mutex, NULL);
    *service = &sites->service;
    return TALLIS_OK;
}

static void drop(tl_sites *sites, known_site *known)
{
    HASH_DEL(sites->known, known);
    free(known);
}

static tallis_status sites_close(tl_service *service, tallis_error *error)
{
    (void)error;
    tl_sites *sites = (tl_sites *)service;
    known_site *known = sites->known;
    HASH_CLEAR(hh, sites->known);
    for (known_site *next; known; known = next) {
        next = known->hh.next;
        free(known);
    }
    pthread_mutex_destroy(&sites->mutex);
    free(sites);
    return TALLIS_OK;
}

static const tl_service_type sites_type = {.create = sites_create, .close = sites_close};

tallis_status tl_visits_options_read(tallis_client *client, const tallis_visits_options *given,
                                     tallis_visits_options *options,
                                     tl_requested_settings *requested, tallis_error *error)
{
    tallis_status status = tl_options_read(options, sizeof *options, given, error);
    if (status == TALLIS_OK)
        status = tl_duration_check(options->retention_ms, "retention_ms", error);
    if (status == TALLIS_OK && options->exclude > EXCLUDE_ALL)
        status = tl_fail(error, TALLIS_INVALID, "`exclude` has a bit that names nothing");
    if (status != TALLIS_OK)
        return status;
    *requested =
        (tl_requested_settings){.sites = tl_service_of(client, &sites_type, &status, error),
                                .retention_ms = options->retention_ms,
                                .exclude = options->exclude};
    if (!requested->sites)
        return status;
    return options->zone ? tl_client_zone(client, options->zone, &requested->zone, error)
                         : TALLIS_OK;
}

tallis_status tl_site_check(const tl_requested_settings *requested, const tl_site *site,
                            tl_slice name, tallis_error *error)
{
    if (requested->zone && !tl_zone_equal(requested->zone, site->zone))
        return tl_fail(error, TALLIS_INVALID,
                       "site '%.*s' has the time zone %s, not %s; to change that, delete the site",
                       TL_SHOW_NAME(name), site->zone->name, requested->zone->name);
    static const char *const exclusions[EXCLUDE_ALL + 1] = {
        "nothing", "assets",        "bots",        "assets,bots",
        "errors",  "assets,errors", "bots,errors", "assets,bots,errors"};
    if (requested->exclude != 0 && requested->exclude != site->exclude)
        return tl_fail(error, TALLIS_INVALID,
                       "site '%.*s' excludes %s, not %s; to change that, delete the site",
                       TL_SHOW_NAME(name), exclusions[site->exclude],
                       exclusions[requested->exclude]);
    if (requested->retention_ms == 0 || requested->retention_ms == site->retention_ms)
        return TALLIS_OK;
    if (site->retention_ms == 0)
        return tl_fail(error, TALLIS_INVALID,
                       "site '%.*s' has no limit on retention; to change that, delete the site",
                       TL_SHOW_NAME(name));
    return tl_fail(error, TALLIS_INVALID,
                   "site '%.*s' has a retention of %.10g days; to change that, delete the site",
                   TL_SHOW_NAME(name), (double)site->retention_ms / (24 * 60 * 60 * 1000));
}

static known_site *find_known(const tl_sites *sites, tl_slice key)
{
    known_site *known = NULL;
    HASH_FIND(hh, sites->known, key.data, (unsigned)key.size, known);
    return known;
}

bool tl_site_recall(tl_sites *sites, tl_slice key, tl_site *site)
{
    pthread_mutex_lock(&sites->mutex);
    const known_site *known = find_known(sites, key);
    bool fresh = known && tl_now() < known->until;
    if (fresh)
        *site = known->site;
    pthread_mutex_unlock(&sites->mutex);
    return fresh;
}

/* Without the memory for this, the site is just asked for again. */
static void remember(tl_sites *sites, tl_slice key, const tl_site *site)
{
    known_site *known = calloc(1, sizeof *known + key.size);
    if (!known)
        return;
    known->site = *site;
    known->until = tl_now() + RECALL_FOR;
    memcpy(known->key, key.data, key.size);

    pthread_mutex_lock(&sites->mutex);
    known_site *old = find_known(sites, key);
    if (old || HASH_COUNT(sites->known) == SITES_MAX)
        drop(sites, old ? old : sites->known);
    HASH_ADD(hh, sites->known, key, (unsigned)key.size, known);
    if (!known->hh.tbl)
        free(known);
    pthread_mutex_unlock(&sites->mutex);
}

/* The first op's settings create the site, as it would have alone. */
static void open_encode(const tl_group *group, tl_request *request)
{
    const tl_site_open *first = (const tl_site_open *)group->first;
    tl_site_declare(request, &first->op, TL_SITE_KEY_SETTINGS);
    tl_schedule_declare(request, &first->op);
    tl_pack_array(&request->args, 3);
    tl_pack_bytes(&request->args,
                  tl_text(first->requested.zone ? first->requested.zone->name : "UTC"));
    tl_pack_decimal(&request->args, first->requested.retention_ms);
    tl_pack_decimal(&request->args, (int64_t)first->requested.exclude);
}

static tallis_status read_site(const tl_site_open *open, tl_unpack *result, tl_site *site,
                               tallis_error *error)
{
    tl_unpack_array(result);
    tl_slice zone = tl_unpack_bytes(result);
    site->retention_ms = tl_unpack_int(result);
    site->exclude = (uint64_t)tl_unpack_int(result);
    site->created_us = tl_unpack_int(result);
    site->epoch = tl_now() - tl_unpack_int(result) * TL_US;
    if (result->failed || zone.size > TL_ZONE_NAME_MAX || site->exclude > EXCLUDE_ALL ||
        tl_duration_check(site->retention_ms, "", NULL) != TALLIS_OK)
        return tl_fail(error, TALLIS_WRONG_TYPE, "the settings of site '%.*s' are damaged",
                       TL_SHOW_NAME(tl_op_name(&open->op)));
    char name[TL_ZONE_NAME_MAX + 1] = "";
    memcpy(name, zone.data, zone.size);
    return tl_client_zone(tl_op_client(&open->op), name, &site->zone, error);
}

static void open_decode(const tl_group *group, tl_unpack *result)
{
    tl_site_open *first = (tl_site_open *)group->first;
    tl_site site = {0};
    tallis_error error;
    tallis_status status = read_site(first, result, &site, &error);
    first->needs_tidying = tl_unpack_bool(result);
    if (status == TALLIS_OK)
        remember(first->requested.sites, first->op.key, &site);
    TL_EACH (tl_site_open, open, group) {
        open->site = site;
        if (status != TALLIS_OK)
            tl_op_fail(&open->op, status, "%s", error.message);
    }
}

/* The write that follows waits for the replica, and finds out if a failover lost the site. */
const tl_kind tl_site_open_kind = {.size = sizeof(tl_site_open),
                                   .feature = TL_FEATURE_VISITS,
                                   .flags = TL_IDEMPOTENT | TL_KEEPS_PERSISTENT | TL_KEY_IS_LABEL,
                                   .joins = tl_joins_always,
                                   .script = &tl_script_visits_open,
                                   .encode = open_encode,
                                   .decode = open_decode};
