#include "runtime/service.h"

#include <stdlib.h>

#include "runtime/state.h"

tallis_status tl_client_start(tallis_client *client, tallis_error *error)
{
    tallis_status status = tl_driver_start(&client->driver, error);
    if (status == TALLIS_OK)
        status = tl_timers_start(client, error);
    return status == TALLIS_OK ? tl_callbacks_start(&client->callbacks, error) : status;
}

static inline tl_service *find(const tl_services *services, const tl_service_type *type)
{
    tl_service *service = services->newest;
    while (service && service->type != type)
        service = service->older;
    return service;
}

static tallis_status create(tallis_client *client, const tl_service_type *type,
                            tl_service **service, tallis_error *error)
{
    if (client->services.are_closing)
        return tl_fail_closing(error);
    if (!type->create)
        return (*service = calloc(1, type->size)) ? TALLIS_OK : tl_fail_memory(error);
    tallis_status status = tl_client_start(client, error);
    return status == TALLIS_OK ? type->create(client, service, error) : status;
}

__attribute__((cold, noinline)) static tl_service *find_or_create(tallis_client *client,
                                                                  const tl_service_type *type,
                                                                  tallis_status *status,
                                                                  tallis_error *error)
{
    *status = tl_client_check(client, error);
    if (!client || *status != TALLIS_OK)
        return NULL;
    tl_services *services = &client->services;
    pthread_mutex_lock(&services->mutex);
    tl_service *service = find(services, type);
    if (!service && (*status = create(client, type, &service, error)) == TALLIS_OK) {
        *service = (tl_service){.type = type, .older = services->newest};
        services->newest = service;
    }
    pthread_mutex_unlock(&services->mutex);
    return *status == TALLIS_OK ? service : NULL;
}

void *tl_service_of(tallis_client *client, const tl_service_type *type, tallis_status *status,
                    tallis_error *error)
{
    *status = TALLIS_OK;
    tl_service *service =
        client && !tl_client_is_inherited(client) ? find(&client->services, type) : NULL;
    return service ? service : find_or_create(client, type, status, error);
}

tallis_status tl_services_flush(tl_services *services, tallis_error *error)
{
    tallis_status first = TALLIS_OK;
    for (tl_service *service = services->newest; service; service = service->older) {
        tallis_status status = TALLIS_OK;
        if (service->type->flush)
            status = service->type->flush(service, first == TALLIS_OK ? error : NULL);
        first = first == TALLIS_OK ? status : first;
    }
    return first;
}

/* The list can change without a lock here. Every handle has closed, so the only ops under way are
 * those of the service that is being closed. */
tallis_status tl_services_close(tl_services *services, tallis_error *error)
{
    pthread_mutex_lock(&services->mutex);
    services->are_closing = true;
    pthread_mutex_unlock(&services->mutex);

    tallis_status first = TALLIS_OK;
    for (tl_service *service = services->newest; service; service = services->newest) {
        services->newest = service->older;
        tallis_status status = TALLIS_OK;
        if (service->type->close)
            status = service->type->close(service, first == TALLIS_OK ? error : NULL);
        else
            free(service);
        first = first == TALLIS_OK ? status : first;
    }
    return first;
}
