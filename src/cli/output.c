#include "output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"

#define REPLACEMENT "\xef\xbf\xbd"

static void note_failure(cli_call *call)
{
    if (call->output_errno == 0 && ferror_unlocked(stdout))
        call->output_errno = errno ? errno : EIO;
}

static void put(cli_call *call, const void *data, size_t size)
{
    if (size > 0)
        (void)fwrite_unlocked(data, 1, size, stdout);
    note_failure(call);
}

void cli_printf(cli_call *call, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vprintf(format, arguments);
    va_end(arguments);
    note_failure(call);
}

void cli_print_int(cli_call *call, int64_t number)
{
    cli_printf(call, "%" PRId64 "\n", number);
}

void cli_print_named(cli_call *call, const char *name, const char *field, int64_t number)
{
    if (call->json)
        cli_print_json(
            call, json_pack("{so sI}", "name", cli_json_text(name), field, (json_int_t)number));
    else
        cli_print_int(call, number);
}

void cli_print_outcome(cli_call *call, const char *name, const char *field, bool answer)
{
    if (call->json)
        cli_print_json(call, json_pack("{so sb}", "name", cli_json_text(name), field, answer));
}

void cli_print_payload(cli_call *call, const void *data, size_t size)
{
    if (call->terminal)
        cli_print_escaped(call, data, size);
    else
        put(call, data, size);
    put(call, "\n", 1);
}

void cli_print_escaped(cli_call *call, const void *data, size_t size)
{
    cli_write_escaped(stdout, data, size);
    note_failure(call);
}

/* Jansson leaves DEL and the C1 controls as they are. It hands over whole characters. */
static int put_json(const char *text, size_t size, void *context)
{
    const unsigned char *bytes = (const unsigned char *)text;
    size_t written = 0;
    for (size_t at = 0; at < size; at++) {
        bool c1_control = bytes[at] == 0xc2 && at + 1 < size && bytes[at + 1] < 0xa0;
        if (bytes[at] == 0x7f || c1_control) {
            put(context, text + written, at - written);
            at += c1_control;
            cli_printf(context, "\\u%04X", bytes[at]);
            written = at + 1;
        }
    }
    put(context, text + written, size - written);
    return 0;
}

void cli_print_json(cli_call *call, json_t *value)
{
    size_t flags = JSON_ENCODE_ANY | JSON_REAL_PRECISION(15);
    if (call->once.key && json_is_object(value))
        (void)json_object_set_new(value, "replayed", json_boolean(call->replayed));
    if (value && json_dump_callback(value, put_json, call, flags) == 0)
        put(call, "\n", 1);
    else if (call->output_errno == 0)
        call->output_errno = ENOMEM;
    json_decref(value);
}

json_t *cli_json_bytes(const void *data, size_t size)
{
    const char *text = size > 0 ? data : "";
    json_t *string = json_stringn(text, size);
    char *repaired = string ? NULL : malloc(size * strlen(REPLACEMENT) + 1);
    if (!repaired)
        return string;
    char *end = repaired;
    for (size_t at = 0; at < size;) {
        size_t length = cli_character_size(text + at, size - at);
        end = length ? mempcpy(end, text + at, length) : stpcpy(end, REPLACEMENT);
        at += length ? length : 1;
    }
    string = json_stringn(repaired, (size_t)(end - repaired));
    free(repaired);
    return string;
}

json_t *cli_json_text(const char *text)
{
    return cli_json_bytes(text, strlen(text));
}

static json_t *json_hex(const unsigned char *bytes, size_t size)
{
    static const char digits[] = "0123456789abcdef";
    char *text = malloc(2 * size + 1);
    if (!text)
        return NULL;
    for (size_t i = 0; i < size; i++) {
        text[2 * i] = digits[bytes[i] >> 4];
        text[2 * i + 1] = digits[bytes[i] & 0xf];
    }
    json_t *string = json_stringn_nocheck(text, 2 * size);
    free(text);
    return string;
}

json_t *cli_json_with_bytes(json_t *object, const char *field, const void *data, size_t size)
{
    json_t *string = cli_json_bytes(data, size);
    bool lossy = string && json_string_length(string) != size;
    bool failed = json_object_set_new(object, field, string) != 0;
    if (!failed && lossy)
        failed = json_object_update_new(
                     object, json_pack("{s+o}", field, "_hex", json_hex(data, size))) != 0;
    if (failed)
        json_decref(object);
    return failed ? NULL : object;
}

json_t *cli_json_with_item(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

bool cli_output_ok(const cli_call *call)
{
    return call->output_errno == 0;
}

bool cli_flush(cli_call *call)
{
    (void)fflush(stdout);
    note_failure(call);
    return cli_output_ok(call);
}
