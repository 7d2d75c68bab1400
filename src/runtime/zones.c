/* The time zones that a client has loaded. */
#include <pthread.h>
#include <stdlib.h>

#include "runtime/client.h"
#include "runtime/service.h"

typedef struct zones {
    tl_service service;
    pthread_mutex_t mutex;
    tl_zone *first;
} zones;

static tallis_status close_zones(tl_service *service, tallis_error *error)
{
    (void)error;
    for (tl_zone *zone = ((zones *)service)->first, *next = NULL; zone; zone = next) {
        next = zone->next;
        free(zone);
    }
    free(service);
    return TALLIS_OK;
}

tallis_status tl_client_zone(tallis_client *client, const char *name, const tl_zone **zone,
                             tallis_error *error)
{
    static const tl_service_type type = {.size = sizeof(zones), .close = close_zones};
    tallis_status status;
    zones *all = tl_service_of(client, &type, &status, error);
    if (!all)
        return status;
    name = name ? name : "UTC";
    pthread_mutex_lock(&all->mutex);
    tl_zone **link = &all->first;
    while (*link && strcmp((*link)->name, name) != 0)
        link = &(*link)->next;
    if (!*link)
        status = tl_zone_load(name, link, error);
    *zone = *link;
    pthread_mutex_unlock(&all->mutex);
    return status;
}
