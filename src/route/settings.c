#include "route/settings.h"

#include <stdlib.h>

#include "base/arguments.h"
#include "route/slot.h"
#include "route/url.h"

#define DEFAULT_TIMEOUT (5 * TL_SECOND)
#define DEFAULT_FLUSH_INTERVAL TL_SECOND
#define DEFAULT_QUEUE_LIMIT 65536
#define LEAST_PATIENCE (100 * TL_MS)
#define MOST_PATIENCE (3 * TL_SECOND)

/* Fills a field from the option, or else from the environment. */
static bool fill(char **field, const char *option, const char *variable)
{
    const char *value = option ? option : secure_getenv(variable);
    if (!value || !*value)
        return true;
    *field = strdup(value);
    return *field != NULL;
}

static tallis_status fill_credentials(tl_settings *settings, const tallis_options *options,
                                      tallis_error *error)
{
    tl_credentials *login = &settings->login;
    if (!fill(&login->password, options->password, "TALLIS_PASSWORD") ||
        !fill(&login->user, options->user, "TALLIS_USER") ||
        !fill(&settings->sentinel_login.password, options->sentinel_password,
              "TALLIS_SENTINEL_PASSWORD"))
        return tl_fail_memory(error);
    return TALLIS_OK;
}

static tallis_status check(const tl_settings *settings, tallis_error *error)
{
    tl_slice prefix = {settings->prefix, settings->prefix_size};
    if (prefix.size > TL_PREFIX_MAX)
        return tl_fail(error, TALLIS_INVALID, "the URL's prefix is over %d bytes", TL_PREFIX_MAX);

    /* Otherwise the tag that puts a helper in its key's slot would not be the one that counts. */
    if (tl_slice_has(prefix, "{") && tl_slot_hashed_part(prefix).size == prefix.size)
        return tl_fail(error, TALLIS_INVALID,
                       "a '{' in the URL's prefix must start a whole hash tag, such as {app}");

    const tl_tls_files *files = &settings->tls_files;
    if (!settings->tls && (files->cacert || files->cert || files->key || settings->sni))
        return tl_fail(error, TALLIS_INVALID,
                       "cacert, cert, key and sni need TLS, so the URL must start with rediss");
    if (files->key && !files->cert)
        return tl_fail(error, TALLIS_INVALID, "the URL has a key but no cert");
    return TALLIS_OK;
}

tallis_status tl_settings_read(tl_settings *settings, const char *url,
                               const tallis_options *options, tallis_error *error)
{
    *settings = (tl_settings){
        .timeout = DEFAULT_TIMEOUT,
        .flush_interval = DEFAULT_FLUSH_INTERVAL,
        .queue_limit = DEFAULT_QUEUE_LIMIT,
        .waits_for_replica = true,
    };
    tallis_status status = tl_duration_check(options->timeout_ms, "timeout_ms", error);
    if (status != TALLIS_OK)
        return status;
    if (options->timeout_ms > 0)
        settings->timeout = options->timeout_ms * TL_MS;

    status = fill_credentials(settings, options, error);
    if (status == TALLIS_OK)
        status = tl_url_read(settings, url, error);
    if (status != TALLIS_OK)
        return status;

    if (!settings->prefix)
        settings->prefix = strdup("");
    if (!settings->prefix)
        return tl_fail_memory(error);
    settings->prefix_size = strlen(settings->prefix);
    settings->patience = TL_MIN(TL_MAX(settings->timeout / 5, LEAST_PATIENCE), MOST_PATIENCE);
    return check(settings, error);
}

static void free_credentials(tl_credentials *credentials)
{
    if (credentials->password)
        explicit_bzero(credentials->password, strlen(credentials->password));
    free(credentials->password);
    free(credentials->user);
}

void tl_settings_free(tl_settings *settings)
{
    free(settings->seeds);
    free(settings->sentinel_name);
    free_credentials(&settings->login);
    free_credentials(&settings->sentinel_login);
    free(settings->tls_files.cacert);
    free(settings->tls_files.cert);
    free(settings->tls_files.key);
    free(settings->sni);
    free(settings->prefix);
}
