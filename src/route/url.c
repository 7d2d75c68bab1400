#include "route/url.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "base/number.h"

enum {
    REDIS_PORT = 6379,
    SENTINEL_PORT = 26379
};

typedef struct scheme {
    const char *start;
    bool tls;
    bool sentinel;
    bool local;
} scheme;

static const scheme schemes[] = {
    {"redis://", .tls = false},
    {"rediss://", .tls = true},
    {"valkey://", .tls = false},
    {"valkeys://", .tls = true},
    {"redis+sentinel://", .sentinel = true},
    {"rediss+sentinel://", .tls = true, .sentinel = true},
    {"unix://", .local = true},
    {"redis+unix://", .local = true},
    {"valkey+unix://", .local = true},
    {"redis+socket://", .local = true},
    {"redis-socket://", .local = true},
};

/* Replaces *field with the decoded text, or with NULL if that is empty. The caller frees it even
 * after a failure, whose message names the part as `what` and does not quote it. */
static tallis_status percent_decode(char **field, tl_slice text, const char *what,
                                    tallis_error *error)
{
    free(*field);
    *field = NULL;
    if (text.size == 0)
        return TALLIS_OK;
    char *out = *field = calloc(text.size + 1, 1);
    if (!out)
        return tl_fail_memory(error);
    for (size_t i = 0; i < text.size; i++, out++) {
        *out = text.data[i];
        if (*out != '%')
            continue;
        char hex[3] = {0};
        memcpy(hex, text.data + i + 1, TL_MIN(text.size - i - 1, (size_t)2));
        *out = (char)strtol(hex, NULL, 16);
        if (!isxdigit((unsigned char)hex[0]) || !isxdigit((unsigned char)hex[1]) || *out == '\0')
            return tl_fail(error, TALLIS_INVALID,
                           "the URL's %s has a bad %% escape (write a %% as %%25)", what);
        i += 2;
    }
    return TALLIS_OK;
}

/* The options after the question mark. */

/* Exactly one of the four destinations is set. */
typedef struct option {
    const char *name;
    char **text;
    tl_time *duration;
    int64_t *number;
    bool *choice;
    int64_t least;
    const char *yes;
    const char *no;
} option;

static tallis_status convert(const option *wanted, const char *value, tallis_error *error)
{
    if (wanted->duration) {
        int64_t ms = 0;
        tallis_error cause;
        if (tallis_duration_parse(value, &ms, &cause) != TALLIS_OK)
            return tl_fail(error, TALLIS_INVALID, "the URL's %s: %s", wanted->name, cause.message);
        if (ms == 0)
            return tl_fail(error, TALLIS_INVALID, "the URL's %s must not be 0", wanted->name);
        *wanted->duration = ms * TL_MS;
    } else if (wanted->number) {
        if (!tl_int_parse(tl_text(value), wanted->number) || *wanted->number < wanted->least ||
            *wanted->number > INT32_MAX)
            return tl_fail(error, TALLIS_INVALID,
                           "the URL's %s must be a number from %" PRId64 " to %d, not '%.64s'",
                           wanted->name, wanted->least, INT32_MAX, value);
    } else {
        *wanted->choice = strcmp(value, wanted->yes) == 0;
        if (!*wanted->choice && strcmp(value, wanted->no) != 0)
            return tl_fail(error, TALLIS_INVALID, "the URL's %s must be %s or %s, not '%.64s'",
                           wanted->name, wanted->yes, wanted->no, value);
    }
    return TALLIS_OK;
}

static tallis_status assign(const option *wanted, tl_slice encoded, tallis_error *error)
{
    if (wanted->text)
        return percent_decode(wanted->text, encoded, wanted->name, error);
    char *value = NULL;
    tallis_status status = percent_decode(&value, encoded, wanted->name, error);
    if (status == TALLIS_OK)
        status = convert(wanted, value ? value : "", error);
    free(value);
    return status;
}

/* Says what to write in place of another client's option. */
static tallis_status fail_unknown(tl_slice name, tallis_error *error)
{
    static const char verifying[] = "certificates are always verified, so trust a self-signed one "
                                    "with pin=FINGERPRINT; without it, the error gives that";
    static const char *const advice[][2] = {
        {"ssl", "for TLS, start the URL with rediss://"},
        {"tls", "for TLS, start the URL with rediss://"},
        {"ssl_cert_reqs", verifying},
        {"ssl_check_hostname", verifying},
        {"skip_verify", verifying},
        {"socket_timeout", "write it as in timeout=5s"},
        {"socket_connect_timeout", "write it as in timeout=5s"},
        {"dial_timeout", "write it as in timeout=5s"},
        {"read_timeout", "write it as in timeout=5s"},
        {"database", "write it as in db=0"},
        {"virtual_host", "write it as in db=0"},
    };
    for (size_t i = 0; i < TL_COUNT(advice); i++) {
        if (tl_slice_is(name, advice[i][0]))
            return tl_fail(error, TALLIS_INVALID, "the URL cannot have the option '%s': %s",
                           advice[i][0], advice[i][1]);
    }
    return tl_fail(error, TALLIS_INVALID, "the URL has an unknown option, '%.*s'",
                   TL_SHOW_NAME(name));
}

static tallis_status read_query(tl_settings *settings, tl_slice query, tallis_error *error)
{
    const option options[] = {
        {"timeout", .duration = &settings->timeout},
        {"prefix", .text = &settings->prefix},
        {"durability", .choice = &settings->waits_for_replica, .yes = "replica", .no = "primary"},
        {"eviction", .choice = &settings->allows_eviction, .yes = "allow", .no = "refuse"},
        {"flush_interval", .duration = &settings->flush_interval},
        {"queue", .number = &settings->queue_limit, .least = 1},
        {"db", .number = &settings->database},
        {"cacert", .text = &settings->tls_files.cacert},
        {"cert", .text = &settings->tls_files.cert},
        {"key", .text = &settings->tls_files.key},
        {"pin", .text = &settings->tls_files.pins},
        {"sni", .text = &settings->sni},
        {"sentinel_user", .text = &settings->sentinel_login.user},
        {"sentinel_password", .text = &settings->sentinel_login.password},
        {"password_file", .text = &settings->password_file},

        /* As other clients write them. */
        {"user", .text = &settings->login.user},
        {"username", .text = &settings->login.user},
        {"pass", .text = &settings->login.password},
        {"password", .text = &settings->login.password},
        {"ssl_ca_certs", .text = &settings->tls_files.cacert},
        {"ssl_certfile", .text = &settings->tls_files.cert},
        {"ssl_keyfile", .text = &settings->tls_files.key},
    };
    const option *end = options + TL_COUNT(options);

    bool after_password = false;
    tallis_status status = TALLIS_OK;
    while (status == TALLIS_OK && query.size > 0) {
        tl_slice value = tl_slice_cut(&query, '&');
        if (value.size == 0)
            continue;
        tl_slice name = tl_slice_cut(&value, '=');
        const option *found = options;
        while (found < end && !tl_slice_is(name, found->name))
            found++;
        if (found == end && after_password)
            return tl_fail(error, TALLIS_INVALID,
                           "the URL has an unknown option after a password "
                           "(write an & in a password as %%26)");
        if (found == end)
            return fail_unknown(name, error);
        after_password = found->text == &settings->login.password ||
                         found->text == &settings->sentinel_login.password;
        status = assign(found, value, error);
    }
    return status;
}

/* The login, the hosts and the path. */

static tallis_status read_login(tl_credentials *login, tl_slice text, bool has_password,
                                tallis_error *error)
{
    /* One word alone is a password, as in redis-cli, unless the password comes from elsewhere. */
    bool has_user = has_password || tl_slice_has(text, ":");
    tl_slice user = has_user ? tl_slice_cut(&text, ':') : tl_text("");
    tallis_status status = TALLIS_OK;
    if (user.size > 0)
        status = percent_decode(&login->user, user, "user", error);
    if (status == TALLIS_OK && text.size > 0)
        status = percent_decode(&login->password, text, "password", error);
    return status;
}

static tallis_status read_host(tl_address *address, tl_slice text, int64_t port,
                               tallis_error *error)
{
    tl_slice host;
    bool has_port = false;
    if (tl_slice_has(text, "]") && tl_slice_skip(&text, "[")) {
        host = tl_slice_cut(&text, ']');
        has_port = tl_slice_skip(&text, ":");
    } else {
        has_port = tl_slice_has(text, ":");
        host = tl_slice_cut(&text, ':');
    }
    if (has_port ? !tl_int_parse(text, &port) || port < 1 || port > UINT16_MAX : text.size > 0)
        return tl_fail(error, TALLIS_INVALID,
                       "the URL's port must be from 1 to 65535 (an IPv6 address goes in brackets)");
    if (!tl_address_set(address, host, port))
        return tl_fail(error, TALLIS_INVALID, "the URL's host is missing or too long");
    return TALLIS_OK;
}

/* .NET clients, and Azure's portal, write host:port,password=...,ssl=True. */
static tallis_status fail_connection_string(tallis_error *error)
{
    return tl_fail(error, TALLIS_INVALID,
                   "in place of host:port,password=PASSWORD,ssl=True write "
                   "rediss://:PASSWORD@host:port, or redis://... without TLS");
}

static tallis_status read_hosts(tl_settings *settings, tl_slice list, int64_t port,
                                tallis_error *error)
{
    if (tl_slice_has(list, "="))
        return fail_connection_string(error);
    size_t count = 1;
    for (size_t i = 0; i < list.size; i++)
        count += list.data[i] == ',';
    if (count > TL_SEEDS_MAX)
        return tl_fail(error, TALLIS_INVALID, "the URL lists over %d hosts", TL_SEEDS_MAX);
    settings->seeds = calloc(count, sizeof *settings->seeds);
    if (!settings->seeds)
        return tl_fail_memory(error);
    settings->seed_count = count;

    tallis_status status = TALLIS_OK;
    for (size_t i = 0; i < count && status == TALLIS_OK; i++)
        status = read_host(&settings->seeds[i], tl_slice_cut(&list, ','), port, error);
    return status;
}

static tallis_status read_socket(tl_settings *settings, tl_slice hosts, tl_slice path,
                                 tallis_error *error)
{
    settings->seeds = calloc(1, sizeof *settings->seeds);
    if (!settings->seeds)
        return tl_fail_memory(error);
    settings->seed_count = 1;

    char *decoded = NULL;
    tallis_status status = percent_decode(&decoded, path, "path", error);
    if (status == TALLIS_OK && (hosts.size > 0 || !decoded || strlen(decoded) >= TL_HOST_SIZE))
        status = tl_fail(error, TALLIS_INVALID,
                         "a socket's URL is unix:///path, with a path of under 108 bytes");
    if (status == TALLIS_OK)
        memcpy(settings->seeds->host, decoded, strlen(decoded) + 1);
    free(decoded);
    return status;
}

static tallis_status read_path(tl_settings *settings, const scheme *kind, tl_slice path,
                               tallis_error *error)
{
    tl_slice_skip(&path, "/");
    if (kind->sentinel) {
        tallis_status status = percent_decode(&settings->sentinel_name, tl_slice_cut(&path, '/'),
                                              "service name", error);
        if (status != TALLIS_OK)
            return status;
        if (!settings->sentinel_name)
            return tl_fail(error, TALLIS_INVALID,
                           "a Sentinel URL ends with the service's name, as in /mymaster");
    }
    int64_t database = 0;
    tl_slice number = tl_slice_cut(&path, '/');
    if (path.size > 0 || (number.size > 0 && (!tl_int_parse(number, &database) || database < 0)))
        return tl_fail(error, TALLIS_INVALID, "the URL's path must be a database number, as in /0");
    if (settings->database < 0) /* the `db` option, which has been read, outranks the path */
        settings->database = database;
    return TALLIS_OK;
}

static tallis_status read_parts(tl_settings *settings, const scheme *kind, tl_slice authority,
                                tl_slice rest, bool has_password, tallis_error *error)
{
    tl_slice path = tl_slice_cut(&rest, '?');
    settings->database = kind->local ? 0 : -1;
    tallis_status status = read_query(settings, rest, error);
    has_password = has_password || settings->login.password || settings->password_file;
    const char *at = memrchr(authority.data, '@', authority.size);
    if (status == TALLIS_OK && at) {
        size_t size = (size_t)(at - authority.data);
        status =
            read_login(&settings->login, (tl_slice){authority.data, size}, has_password, error);
        authority = (tl_slice){at + 1, authority.size - size - 1};
    }

    if (status == TALLIS_OK && kind->local)
        status = read_socket(settings, authority, path, error);
    if (status == TALLIS_OK && !kind->local)
        status =
            read_hosts(settings, authority, kind->sentinel ? SENTINEL_PORT : REDIS_PORT, error);
    if (status == TALLIS_OK && !kind->local)
        status = read_path(settings, kind, path, error);
    return status;
}

/* Only host:port is taken without a scheme, since a lone word may be anything, even a password. */
static tallis_status read_bare(tl_settings *settings, tl_slice text, tallis_error *error)
{
    if (tl_slice_has(text, ",") && tl_slice_has(text, "=") && !tl_slice_has(text, "://"))
        return fail_connection_string(error);
    if (tl_slice_has(text, ":") && strcspn(text.data, "/?@= ") >= text.size)
        return read_hosts(settings, text, 0, error);
    return tl_fail(error, TALLIS_INVALID,
                   "the URL must be redis://host:port, rediss://host:port for TLS, unix:///path or "
                   "redis+sentinel://host:port/NAME");
}

tallis_status tl_url_read(tl_settings *settings, const char *url, bool has_password,
                          tallis_error *error)
{
    if (!url || strnlen(url, TL_URL_MAX + 1) > TL_URL_MAX)
        return tl_fail(error, TALLIS_INVALID, "the URL is NULL or over %d bytes", TL_URL_MAX);

    /* A URL from a file often has a line end or spaces around it. */
    tl_slice text = tl_text(url + strspn(url, " \t\r\n"));
    while (text.size > 0 && strchr(" \t\r\n", text.data[text.size - 1]))
        text.size--;

    for (const scheme *kind = schemes; kind < schemes + TL_COUNT(schemes); kind++) {
        size_t start = strlen(kind->start);
        if (strncasecmp(text.data, kind->start, start) != 0)
            continue;
        size_t end = start + strcspn(text.data + start, "/?");
        end = TL_MIN(end, text.size);
        tl_slice rest = {text.data + end, text.size - end};
        settings->tls = kind->tls;
        tallis_status status = read_parts(
            settings, kind, (tl_slice){text.data + start, end - start}, rest, has_password, error);

        /* What failed may be the second half of a password. */
        if (status == TALLIS_INVALID && !kind->local && tl_slice_has(rest, "@"))
            return tl_fail(error, status,
                           "the URL is malformed: percent-encode any / or ? in its password, "
                           "and any @ in its options");
        return status;
    }
    return read_bare(settings, text, error);
}
