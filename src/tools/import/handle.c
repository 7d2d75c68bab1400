/* The public calls on the import of one log. */
#include "tools/import/import.h"

#include "base/arguments.h"
#include "runtime/keys.h"

/* Keeps the client from closing until end_call(). */
static tallis_status begin_call(tallis_visits_import *import, tallis_error *error)
{
    if (!import)
        return tl_fail(error, TALLIS_INVALID, "the import is NULL");
    tl_handle *handle = &import->store.handle;
    tallis_status status = tl_handle_lock(handle, error);
    if (status != TALLIS_OK)
        return status;
    if (import->failure.status == TALLIS_OK &&
        tl_import_check_cancel(handle->client, &import->failure) == TALLIS_OK)
        tl_handle_retain(handle);
    else
        status = tl_fail_as(error, &import->failure);
    tl_client_unlock(handle->client);
    return status;
}

static tallis_status end_call(tallis_visits_import *import, tallis_status status,
                              const tallis_error *failure, tallis_error *error)
{
    tallis_client *client = import->store.handle.client;
    if (status != TALLIS_OK) {
        import->failure = *failure;
        tl_fail_as(error, failure);
    }
    tl_client_lock(client);
    tl_handle_release(&import->store.handle);
    tl_client_unlock(client);
    return status;
}

tallis_status tallis_visits_import_write(tallis_visits_import *import, const void *data,
                                         size_t size, tallis_error *error)
{
    if (!data && size > 0)
        return tl_fail(error, TALLIS_INVALID, "the data is NULL");
    tallis_status status = begin_call(import, error);
    if (status != TALLIS_OK)
        return status;
    tallis_error failure;
    status = tl_import_write(import, (tl_slice){data ? data : "", size}, &failure);
    return end_call(import, status, &failure, error);
}

tallis_status tallis_visits_import_flush(tallis_visits_import *import, tallis_error *error)
{
    tallis_error failure;
    tallis_status status = begin_call(import, error);
    if (status != TALLIS_OK)
        return status;
    return end_call(import, tl_import_flush(import, &failure), &failure, error);
}

tallis_status tallis_visits_import_finish(tallis_visits_import *import, tallis_error *error)
{
    tallis_error failure;
    tallis_status status = begin_call(import, error);
    if (status != TALLIS_OK)
        return status;
    tl_error_set(&import->failure, TALLIS_INVALID, "the import has finished");
    return end_call(import, tl_import_finish(import, &failure), &failure, error);
}

void tallis_visits_import_totals_get(const tallis_visits_import *import,
                                     tallis_visits_totals *totals)
{
    if (!import || !totals || !tl_handle_lock_to_free((tl_handle *)&import->store.handle))
        return;
    tallis_visits_totals found = import->totals;
    found.counted = import->store.counted;
    found.expired += import->store.expired;
    found.doubtful = TL_MIN(import->window.doubtful, found.lines);
    found.forwarded_unused = import->reader.choice == TALLIS_VISITS_AUTO &&
                             2 * import->ignored_forwarded > import->examined;
    tl_client_unlock(import->store.handle.client);
    tl_sized_write(totals, &found, sizeof found);
}

static void destroy(tl_handle *handle)
{
    tallis_visits_import *import = (tallis_visits_import *)handle;
    tl_store_drop_records(&import->store);
    tl_buffer_free(&import->store.key);
    tl_buffer_free(&import->store.scratch);
    tl_old_logs_free(import->old_logs);
    tl_plan_free(&import->plan);
    tl_buffer_free(&import->chunk.digests);
    free(import->host);
}

static const tl_handle_type import_type = {.destroy = destroy};

static tallis_status prepare(tallis_visits_import *import, tallis_client *client, const char *site,
                             const tallis_visits_options *given, tallis_error *error)
{
    tl_slice name;
    tallis_visits_options options;
    tallis_status status = tl_name_check(site, &name, error);
    if (status == TALLIS_OK)
        status = tl_visits_options_read(client, given, &options, &import->requested, error);
    if (status == TALLIS_OK)
        status = tl_log_reader_init(&import->reader, options.format, options.visitor, error);
    if (status != TALLIS_OK)
        return status;
    if (options.host && !options.host[0])
        return tl_fail(error, TALLIS_INVALID, "the host is empty");
    import->host = options.host ? tl_slice_copy(tl_text(options.host)) : NULL;
    import->rules.host = import->host;
    import->rules.exclude = options.exclude;
    import->rules.is_early = true;
    tl_key_named(&import->store.key, client, name);
    if (import->store.key.failed || (options.host && !import->host))
        return tl_fail_memory(error);

    tl_client_lock(client);
    status = tl_handle_open(&import->store.handle, client, &import_type, error);
    tl_client_unlock(client);
    return status;
}

tallis_status tallis_visits_import_open(tallis_client *client, const char *site,
                                        const tallis_visits_options *options,
                                        tallis_visits_import **import, tallis_error *error)
{
    if (!import)
        return tl_fail(error, TALLIS_INVALID, "the pointer to the import is NULL");

    /* Megabytes, of which a short log touches few pages. */
    *import = calloc(1, sizeof **import);
    if (!*import)
        return tl_fail_memory(error);
    tallis_status status = prepare(*import, client, site, options, error);
    if (status != TALLIS_OK) {
        destroy(&(*import)->store.handle);
        free(*import);
        *import = NULL;
    }
    return status;
}

void tallis_visits_import_close(tallis_visits_import *import)
{
    if (!import || !tl_handle_lock_to_free(&import->store.handle))
        return;
    tallis_client *client = import->store.handle.client;
    tl_handle_free(&import->store.handle);
    tl_client_unlock(client);
}
