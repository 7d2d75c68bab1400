/* The formats of access logs, as data, and the compiler that turns a format's text into steps. */
#include "tools/import/reader.h"

/* The names of each field, as nginx variables, JSON keys, W3C fields and HTTP headers. Case does
 * not matter, and '-' is the same as '_'. */
static const char *const field_names[TL_FIELD_COUNT] = {
    [TL_FIELD_TIME] = "time_local time_iso8601 msec time timestamp @timestamp ts datetime "
                      "date_time timestamp(ms) StartUTC StartLocal EdgeStartTimestamp",
    [TL_FIELD_PEER] = "remote_addr remote_ip remote_address remote_host remote RemoteAddr RemoteIP "
                      "c_ip cs_ip ip src_ip source_ip client_addr ClientAddr",
    [TL_FIELD_CLIENT] = "client_ip client ClientIP ClientHost",
    [TL_FIELD_FORWARDED] = "x_forwarded_for proxy_add_x_forwarded_for forwarded_for xff "
                           "x_forward_for XForwardedFor",
    [TL_FIELD_REAL_IP] = "x_real_ip real_ip cf_connecting_ip true_client_ip proxy_protocol_addr",
    [TL_FIELD_HOST] = "host vhost server_name cs_host x_host_header RequestHost ClientRequestHost",
    [TL_FIELD_REQUEST] = "request request_uri uri url path cs_uri cs_uri_stem RequestPath "
                         "RequestURL ClientRequestURI ClientRequestPath",
    [TL_FIELD_STATUS] = "status status_code response response_status sc_status DownstreamStatus "
                        "EdgeResponseStatus",
    [TL_FIELD_AGENT] = "user_agent agent ua UserAgent ClientRequestUserAgent",
    [TL_FIELD_LOGGER] = "logger",
    [TL_FIELD_MESSAGE] = "log message textPayload",
};

/* The variables of the built-in formats. Those are stricter than nginx's, because their shapes are
 * all that tells one format from another. Any other variable, such as $_, is a word. */
static const struct variable {
    const char *name;
    tl_field field;
    tl_shape shape;
} variables[] = {
    {"time", TL_FIELD_TIME, TL_SHAPE_TIME},
    {"peer", TL_FIELD_PEER, TL_SHAPE_ADDRESS},
    {"peer_name", TL_FIELD_PEER, TL_SHAPE_CLIENT},
    {"forwarded", TL_FIELD_FORWARDED, TL_SHAPE_ADDRESS},
    {"adjacent", TL_FIELD_ADJACENT, TL_SHAPE_ADDRESS},
    {"host", TL_FIELD_HOST, TL_SHAPE_WORD},
    {"domain", TL_FIELD_HOST, TL_SHAPE_DOMAIN},
    {"server", TL_FIELD_HOST, TL_SHAPE_SERVER},
    {"request", TL_FIELD_REQUEST, TL_SHAPE_ANY},
    {"status", TL_FIELD_STATUS, TL_SHAPE_STATUS},
    {"agent", TL_FIELD_AGENT, TL_SHAPE_ANY},
    {"any", TL_FIELD_NONE, TL_SHAPE_ANY},
    {"text", TL_FIELD_NONE, TL_SHAPE_TEXT},
    {"words", TL_FIELD_NONE, TL_SHAPE_WORDS},
    {"extras", TL_FIELD_EXTRAS, TL_SHAPE_TEXT},
    {"captures", TL_FIELD_CAPTURES, TL_SHAPE_TEXT},
    {"message", TL_FIELD_MESSAGE, TL_SHAPE_TEXT},
};

#define COMMON "common combined"
#define COMMON_REST " \"$request\" $status $_ \"$any\" \"$agent\"$extras"
#define PROXY_MANAGER "nginx-proxy-manager proxy-manager"
#define JSON_NAMES "json nginx-json caddy traefik cloudflare"

/* The first format that a line matches is its format. reader.c repeats the very first one. */
static const struct description {
    const char *names;
    const char *head;
    const char *rest;
    bool is_utc;
} descriptions[] = {
    {COMMON " traefik", "$peer - - [$time]", COMMON_REST, false},
    {COMMON, "$peer $domain $words [$time]", COMMON_REST, false},
    {COMMON " traefik", "$peer $words [$time]", COMMON_REST, false},
    {COMMON " vhost_combined", "$server $peer $words [$time]", COMMON_REST, false},
    {COMMON, "$peer $adjacent $words [$time]", COMMON_REST, false},
    {COMMON, "$peer - $forwarded [$time]", COMMON_REST, false},
    {COMMON, "$peer - $forwarded $words [$time]", COMMON_REST, false},
    {"haproxy", "$peer:$_ [$time] $_ $_/$_ $_/$_/$_/$_/$_ $status ", "$_ $_ $_ $_ $_ $_ $captures",
     false},
    {"alb", "$_ $time $_ $peer:$_ $_ $_ $_ $_ $status $_ $_ $_ \"", "$request\" \"$agent\"", true},
    {"elb", "$time $_ $peer:$_ $_ $_ $_ $_ $status $_ $_ $_ \"", "$request\" \"$agent\"", true},
    {"s3", "$_ $host [$time] $peer $_ $_ $_.$_ $_ ",
     "\"$request\" $status $_ $_ $_ $_ $_ \"$any\" "
     "\"$agent\"",
     true},
    {PROXY_MANAGER, "[$time] $_ $any $status - $_ $_ $host \"$request\" [Client $peer]",
     " $text \"$agent\"", false},
    {PROXY_MANAGER, "[$time] $status - $_ $_ $host \"$request\" [Client $peer]",
     " $text \"$agent\"", false},
    {"ssl-request", "[$time] $peer_name $_ $_ \"", "$request\" $_ \"$any\" \"$agent\"", false},
    {COMMON, "$peer [$time] \"", "$request\" $status $_ \"$any\" \"$agent\"$extras", false},
    {COMMON " vhost_combined", "$server $peer_name - $_ [$time]", COMMON_REST, false},
    {COMMON, "$peer_name - $_ [$time]", COMMON_REST, false},
    {COMMON " vhost_combined", "$domain $peer $words [$time]", COMMON_REST, false},
};

/* The default fields of W3C logs, for a part of one that lacks its "#Fields:" line. */
static const struct {
    const char *name;
    const char *fields;
} w3c_defaults[] = {
    {"iis", "date time s-ip cs-method cs-uri-stem cs-uri-query s-port cs-username c-ip "
            "cs(User-Agent) cs(Referer) sc-status sc-substatus"},
    {"cloudfront", "date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem "
                   "sc-status cs(Referer) cs(User-Agent) cs-uri-query cs(Cookie) "
                   "x-edge-result-type x-edge-request-id x-host-header cs-protocol cs-bytes "
                   "time-taken x-forwarded-for ssl-protocol"},
};

/* Syslog's headers may name their host by its address, which must not pass for a client. */
static const char *const headers[] = {
    "<$_>1 $_ $_ $_ $_ $_ - $message", "<$_>1 $_ $_ $_ $_ $_ [$text] $message",
    "$_ $_ $_:$_:$_ $_ $_: $message",  "$time $_ $_: $message",
    "<$_>$time $_ $_: $message",
};

tl_field tl_field_named(tl_slice name)
{
    char spelling[32];
    if (name.size > sizeof spelling)
        return TL_FIELD_NONE;
    for (size_t i = 0; i < name.size; i++)
        spelling[i] = (char)(name.data[i] == '-' ? '_' : name.data[i]);
    name.data = spelling;

    /* These are the ways in which nginx, Traefik and W3C logs name a header. */
    tl_slice header = name;
    bool is_header = tl_slice_skip(&header, "http_") || tl_slice_skip(&header, "request_");
    if (tl_slice_skip(&header, "cs(") && header.size > 0) {
        header.size--;
        is_header = true;
    }
    for (tl_field field = TL_FIELD_TIME; field < TL_FIELD_COUNT; field++) {
        if (field_names[field] && (tl_word_is_among(name, field_names[field]) ||
                                   (is_header && tl_field_is_header(field) &&
                                    tl_word_is_among(header, field_names[field]))))
            return field;
    }
    return TL_FIELD_NONE;
}

/* Building a format. Once the steps run out, the last is overwritten and end_format() fails. */

static tl_step *add_step(tl_formats *formats, tl_field field, tl_shape shape)
{
    formats->step_count += formats->step_count < TL_STEPS_MAX;
    tl_step *step = &formats->steps[formats->step_count - 1];
    *step = (tl_step){field, shape, {"", 0}};
    return step;
}

static const tl_step *next_step(const tl_formats *formats)
{
    return formats->steps + formats->step_count;
}

static tl_step *add_users_step(tl_formats *formats, tl_field field, bool may_have_spaces)
{
    tl_shape shape = may_have_spaces ? TL_SHAPE_TEXT : TL_SHAPE_ANY;
    if (field == TL_FIELD_TIME)
        shape = TL_SHAPE_TIME;
    else if (field == TL_FIELD_PEER || field == TL_FIELD_CLIENT)
        shape = TL_SHAPE_CLIENT;
    else if (field == TL_FIELD_LOGGER || field == TL_FIELD_MESSAGE)
        field = TL_FIELD_NONE;

    /* Nothing shows where one field ends and the next starts in "$uri$is_args$args". */
    tl_step *last = formats->step_count > 0 ? &formats->steps[formats->step_count - 1] : NULL;
    if (last && last->literal.size == 0 && last->shape == TL_SHAPE_ANY && shape == TL_SHAPE_ANY &&
        field == TL_FIELD_NONE)
        return last;
    return add_step(formats, field, shape);
}

/* Takes the text before the next `mark`, which starts a variable. */
static tl_slice take_literal(tl_slice *text, char mark)
{
    const char *found = memchr(text->data, mark, text->size);
    tl_slice literal = {text->data, found ? (size_t)(found - text->data) : text->size};
    *text = tl_slice_from(*text, literal.size);
    return literal;
}

static void add_leading_literal(tl_formats *formats, tl_slice *text, char mark)
{
    tl_slice literal = take_literal(text, mark);
    if (literal.size > 0)
        add_step(formats, TL_FIELD_NONE, TL_SHAPE_NOTHING)->literal = literal;
}

/* Takes $name or ${name}. */
static tl_slice take_variable(tl_slice *text)
{
    if (tl_slice_skip(text, "${"))
        return tl_slice_cut(text, '}');
    size_t size = 1;
    for (; size < text->size; size++) {
        char byte = tl_ascii_lower(text->data[size]);
        if ((byte < 'a' || byte > 'z') && (byte < '0' || byte > '9') && byte != '_')
            break;
    }
    tl_slice name = {text->data + 1, size - 1};
    *text = tl_slice_from(*text, size);
    return name;
}

static void add_built_in_steps(tl_formats *formats, tl_slice text)
{
    add_leading_literal(formats, &text, '$');
    while (text.size > 0) {
        tl_slice name = take_variable(&text);
        struct variable variable = {.shape = TL_SHAPE_WORD};
        for (size_t i = 0; i < TL_COUNT(variables); i++) {
            if (tl_slice_is(name, variables[i].name))
                variable = variables[i];
        }
        add_step(formats, variable.field, variable.shape)->literal = take_literal(&text, '$');
    }
}

static void add_built_in(tl_formats *formats, const struct description *description)
{
    tl_format *format = &formats->formats[formats->count++];
    *format = (tl_format){.head = next_step(formats),
                          .is_utc = description->is_utc,
                          .is_usual = description == descriptions,
                          .accepts_names = strstr(description->head, "$peer_name -") != NULL};
    add_built_in_steps(formats, tl_text(description->head));
    format->rest = next_step(formats);
    add_built_in_steps(formats, tl_text(description->rest));
    format->end = next_step(formats);
}

static void add_nginx_steps(tl_formats *formats, tl_slice text)
{
    add_leading_literal(formats, &text, '$');
    while (text.size > 0) {
        tl_slice name = take_variable(&text);
        tl_step *step =
            add_users_step(formats, tl_field_named(name), tl_slice_is(name, "remote_user"));
        step->literal = take_literal(&text, '$');
    }
}

/* Where a format has the connection's own address, as %{c}a, its %a is what mod_remoteip found. */
static tl_field apache_field(char letter, tl_slice argument, bool has_connection)
{
    switch (letter) {
    case 'a':
    case 'h':
        return has_connection && argument.size == 0 ? TL_FIELD_CLIENT : TL_FIELD_PEER;
    case 't':
        return TL_FIELD_TIME;
    case 'v':
    case 'V':
        return TL_FIELD_HOST;
    case 'r':
    case 'U':
        return TL_FIELD_REQUEST;
    case 's':
        return TL_FIELD_STATUS;
    case 'i':
        return tl_field_is_header(tl_field_named(argument)) ? tl_field_named(argument)
                                                            : TL_FIELD_NONE;
    default:
        return TL_FIELD_NONE;
    }
}

/* A directive is '%', conditions such as "!200,304" or '>', an argument in braces, and a letter or
 * else '^' and two letters. */
static void add_apache_steps(tl_formats *formats, tl_slice text)
{
    bool has_connection = tl_slice_has(text, "%{c}a") || tl_slice_has(text, "%{c}h");
    tl_step *last = NULL;
    add_leading_literal(formats, &text, '%');
    while (tl_slice_skip(&text, "%") && text.size > 0) {
        while (text.size > 1 && strchr("<>!,0123456789", text.data[0]))
            text = tl_slice_from(text, 1);
        tl_slice argument = tl_slice_skip(&text, "{") ? tl_slice_cut(&text, '}') : tl_text("");
        char letter = (char)(text.size > 0 ? text.data[0] : '\0');
        tl_field field = apache_field(letter, argument, has_connection);
        text = tl_slice_from(text, TL_MIN(text.size, letter == '^' ? 3U : 1U));

        if (letter == 't' && (argument.size == 0 || argument.data[0] == '[')) {
            add_step(formats, TL_FIELD_NONE, TL_SHAPE_NOTHING)->literal = tl_text("[");
            add_users_step(formats, field, false)->literal = tl_text("]");
            last = add_step(formats, TL_FIELD_NONE, TL_SHAPE_NOTHING);
        } else if (letter == '%') {
            add_step(formats, TL_FIELD_NONE, TL_SHAPE_NOTHING)->literal = tl_text("%");
            last = add_step(formats, TL_FIELD_NONE, TL_SHAPE_NOTHING);
        } else if (letter != 't' || !last || last->field != field || last->literal.size > 1) {
            /* Otherwise this is the fraction or the offset of the time before it. */
            last = add_users_step(formats, field, letter == 'u');
        }
        if (last->field == TL_FIELD_TIME)
            tl_slice_skip(&text, "Z");
        last->literal = take_literal(&text, '%');
    }
}

static const tl_step *find_step(const tl_formats *formats, const tl_step *from, tl_field field)
{
    while (from < next_step(formats) && from->field != field)
        from++;
    return from < next_step(formats) ? from : NULL;
}

/* Ends a format of the user's, whose head is the steps up to its first time and its client. */
static tallis_status end_format(tl_formats *formats, const tl_step *head, bool is_utc,
                                tallis_error *error)
{
    static const tl_field clients[] = {TL_FIELD_CLIENT, TL_FIELD_PEER, TL_FIELD_FORWARDED,
                                       TL_FIELD_REAL_IP};
    const tl_step *time = find_step(formats, head, TL_FIELD_TIME);
    const tl_step *client = NULL;
    for (size_t i = 0; !client && i < TL_COUNT(clients); i++)
        client = find_step(formats, head, clients[i]);
    if (formats->step_count == TL_STEPS_MAX)
        return tl_fail(error, TALLIS_INVALID, "the format has too many fields");
    if (!time)
        return tl_fail(error, TALLIS_INVALID,
                       "the format has no time, such as $time_local, %%t or \"date time\"");
    if (!client)
        return tl_fail(error, TALLIS_INVALID,
                       "the format has no client, such as $remote_addr, %%h or c-ip");
    formats->formats[formats->count++] = (tl_format){.head = head,
                                                     .rest = TL_MAX(time, client) + 1,
                                                     .end = next_step(formats),
                                                     .is_utc = is_utc,
                                                     .accepts_names = true};
    return TALLIS_OK;
}

static void clear(tl_formats *formats)
{
    formats->has_json = false;
    formats->count = 0;
    formats->step_count = 0;
}

static tl_slice take_word(tl_slice *text)
{
    size_t start = 0;
    while (start < text->size && strchr(" \t\r\n", text->data[start]))
        start++;
    size_t end = start;
    while (end < text->size && !strchr(" \t\r\n", text->data[end]))
        end++;
    tl_slice word = {text->data + start, end - start};
    *text = tl_slice_from(*text, end);
    return word;
}

/* CloudFront's cs(Host) is its own name rather than the site's. */
static tallis_status add_w3c_format(tl_formats *formats, tl_slice names, const char *separator,
                                    tallis_error *error)
{
    bool has_host_header = tl_slice_has(names, "x-host-header");
    const tl_step *head = next_step(formats);
    for (tl_slice name = take_word(&names); name.size > 0; name = take_word(&names)) {
        tl_field field = tl_field_named(name);
        tl_slice after = names;
        if (tl_slice_is(name, "date") && tl_slice_is(take_word(&after), "time")) {
            field = TL_FIELD_TIME;
            names = after;
        } else if (tl_slice_is(name, "time") ||
                   (has_host_header && tl_slice_is(name, "cs(Host)"))) {
            field = TL_FIELD_NONE;
        }
        tl_step *step = add_users_step(formats, field, false);
        step->shape = step->shape == TL_SHAPE_ANY      ? TL_SHAPE_COLUMN
                      : step->shape == TL_SHAPE_CLIENT ? TL_SHAPE_ADDRESS
                                                       : step->shape;
        after = names;
        step->literal = tl_text(take_word(&after).size > 0 ? separator : "");
    }
    return end_format(formats, head, true, error);
}

/* The list of names does not show whether the fields have spaces or tabs between them. */
tallis_status tl_formats_compile_w3c(tl_formats *formats, tl_slice names, tallis_error *error)
{
    clear(formats);
    tallis_status status = add_w3c_format(formats, names, " ", error);
    return status == TALLIS_OK ? add_w3c_format(formats, names, "\t", error) : status;
}

/* Copies a format as a configuration file has it: in one quoted string or several, which are
 * joined, perhaps after "log_format NAME" or "LogFormat" and before a nickname or a semicolon. */
static tl_slice unquote(const char *given, char *out)
{
    tl_slice text = tl_text(given);
    tl_slice after = text;
    bool has_directive = tl_word_is_among(take_word(&after), "log_format LogFormat");
    bool is_quoted = has_directive || given[0] == '\'' ||
                     (given[0] == '"' && strchr(given, '%') && strstr(given, "\\\""));
    char quote = '\0';
    size_t size = 0;
    for (const char *at = given; *at; at++) {
        bool is_kept = quote || !is_quoted;
        if (at[0] == '\\' && at[1] == '\n')
            at++;
        else if (at[0] == '\\' && at[1] && strchr("\"'\\t", at[1]) && is_kept)
            out[size++] = (char)(*++at == 't' ? '\t' : *at);
        else if (is_quoted && (quote ? *at == quote : *at == '"' || *at == '\''))
            quote = (char)(quote ? '\0' : *at);
        else if (is_kept)
            out[size++] = *at;
    }
    return (tl_slice){out, size};
}

static tallis_status compile_named(tl_formats *formats, const char *name, tallis_error *error)
{
    for (size_t i = 0; name && i < TL_COUNT(w3c_defaults); i++) {
        if (tl_word_is_among(tl_text(name), w3c_defaults[i].name))
            return tl_formats_compile_w3c(formats, tl_text(w3c_defaults[i].fields), error);
    }
    formats->has_json = !name || tl_word_is_among(tl_text(name), JSON_NAMES);
    for (size_t i = 0; i < TL_COUNT(descriptions); i++) {
        if (!name || tl_word_is_among(tl_text(name), descriptions[i].names))
            add_built_in(formats, &descriptions[i]);
    }
    if (name && formats->count == 0 && !formats->has_json &&
        !tl_word_is_among(tl_text(name), "w3c"))
        return tl_fail(error, TALLIS_INVALID,
                       "'%.80s' is not a format; give an nginx log_format, an Apache LogFormat or "
                       "one of: common, combined, vhost_combined, ssl-request, json, caddy, "
                       "traefik, cloudflare, w3c, iis, cloudfront, alb, elb, s3, haproxy, "
                       "nginx-proxy-manager",
                       name);
    return TALLIS_OK;
}

tallis_status tl_formats_compile(tl_formats *formats, const char *format, tallis_error *error)
{
    clear(formats);
    if (!format || !strpbrk(format, "$%#"))
        return compile_named(formats, format, error);
    if (strlen(format) >= sizeof formats->text)
        return tl_fail(error, TALLIS_INVALID, "the format is over %zu bytes",
                       sizeof formats->text - 1);
    tl_slice text = unquote(format, formats->text);
    if (tl_slice_skip(&text, "#Fields:"))
        return tl_formats_compile_w3c(formats, text, error);

    /* Lines lose the blanks around them. */
    while (tl_slice_skip(&text, " "))
        continue;
    while (text.size > 0 && strchr(" \n", text.data[text.size - 1]))
        text.size--;
    if (tl_slice_has(text, "$"))
        add_nginx_steps(formats, text);
    else
        add_apache_steps(formats, text);
    return end_format(formats, formats->steps, false, error);
}

void tl_formats_compile_headers(tl_formats *formats)
{
    clear(formats);
    for (size_t i = 0; i < TL_COUNT(headers); i++)
        add_built_in(formats, &(struct description){.head = headers[i], .rest = ""});
}
