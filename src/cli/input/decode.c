#include "input/stages.h"

#include <errno.h>
#include <string.h>

#include "command.h"
#include "message.h"

typedef struct mark {
    const char *bytes;
    size_t size;
    const char *encoding;
} mark;

/* UTF-32LE's mark starts with UTF-16LE's, so it comes first. */
static const mark marks[] = {
    {"\xef\xbb\xbf", 3, NULL},   {"\xff\xfe\0\0", 4, "UTF-32LE"}, {"\0\0\xfe\xff", 4, "UTF-32BE"},
    {"\xff\xfe", 2, "UTF-16LE"}, {"\xfe\xff", 2, "UTF-16BE"},
};

/* Moves what is left, less than a character, to the front and reads more after it. */
static cli_read fill(cli_decoder *decoder, const cli_request *request)
{
    decoder->end -= decoder->start;
    memmove(decoder->buffer, decoder->buffer + decoder->start, decoder->end);
    decoder->start = 0;
    cli_request inner = *request;
    inner.into = decoder->buffer + decoder->end;
    inner.capacity = CLI_STAGE_BUFFER;
    cli_read result = cli_unpacker_read(&decoder->source, &inner);
    if (result == CLI_READ_DATA)
        decoder->end += inner.size;
    return result;
}

static bool may_grow_into_mark(const cli_decoder *decoder)
{
    for (size_t i = 0; i < CLI_COUNT(marks); i++) {
        if (decoder->end < marks[i].size &&
            memcmp(decoder->buffer, marks[i].bytes, decoder->end) == 0)
            return true;
    }
    return false;
}

/* Whether the first line is ASCII in 16-bit units whose zero byte is at `high`, 0 or 1. That is how
 * some Windows tools save text, with no mark. */
static bool is_wide_ascii(const cli_decoder *decoder, size_t high)
{
    size_t at = 0;
    for (; at + 1 < decoder->end; at += 2) {
        char low = decoder->buffer[at + 1 - high];
        if (decoder->buffer[at + high] != '\0' || low == '\0')
            return false;
        if (low == '\n')
            return true;
    }
    return at == decoder->end && at >= 4;
}

static mark find_mark(const cli_decoder *decoder)
{
    for (size_t i = 0; i < CLI_COUNT(marks); i++) {
        if (decoder->end >= marks[i].size &&
            memcmp(decoder->buffer, marks[i].bytes, marks[i].size) == 0)
            return marks[i];
    }
    if (is_wide_ascii(decoder, 1))
        return (mark){.encoding = "UTF-16LE"};
    return (mark){.encoding = is_wide_ascii(decoder, 0) ? "UTF-16BE" : NULL};
}

static cli_read examine(cli_decoder *decoder, const cli_request *request)
{
    while (may_grow_into_mark(decoder)) {
        cli_read result = fill(decoder, request);
        if (result == CLI_READ_END)
            break;
        if (result != CLI_READ_DATA)
            return result;
    }
    mark found = find_mark(decoder);
    if (found.encoding) {
        decoder->converter = iconv_open("UTF-8", found.encoding);
        if ((intptr_t)decoder->converter == -1) {
            cli_error_set(request->error, TALLIS_NO_RESOURCES, "cannot read %s as %s: %s",
                          decoder->source.file.name, found.encoding, strerror(errno));
            return CLI_READ_FAILED;
        }
    }
    decoder->start = found.size;
    decoder->encoding = found.encoding;
    decoder->examined = true;
    return CLI_READ_DATA;
}

static cli_read refuse(const cli_decoder *decoder, const cli_request *request, const char *problem)
{
    cli_error_set(request->error, TALLIS_INVALID, "%s starts as %s text but %s",
                  decoder->source.file.name, decoder->encoding, problem);
    return CLI_READ_FAILED;
}

static cli_read convert(cli_decoder *decoder, cli_request *request)
{
    for (;;) {
        char *in = decoder->buffer + decoder->start;
        size_t in_left = decoder->end - decoder->start;
        char *out = request->into;
        size_t out_left = request->capacity;
        bool broken = iconv(decoder->converter, &in, &in_left, &out, &out_left) == SIZE_MAX &&
                      errno == EILSEQ;
        decoder->start = decoder->end - in_left;
        request->size = request->capacity - out_left;
        if (request->size > 0)
            return CLI_READ_DATA;
        if (broken)
            return refuse(decoder, request, "holds bytes that are not");
        cli_read result = fill(decoder, request);
        if (result == CLI_READ_END && in_left > 0)
            return refuse(decoder, request, "ends in the middle of a character");
        if (result != CLI_READ_DATA)
            return result;
    }
}

cli_read cli_decoder_read(cli_decoder *decoder, cli_request *request)
{
    cli_read result = decoder->examined ? CLI_READ_DATA : examine(decoder, request);
    if (result != CLI_READ_DATA)
        return result;
    if (decoder->encoding)
        return convert(decoder, request);
    if (decoder->start == decoder->end)
        return cli_unpacker_read(&decoder->source, request);
    size_t held = decoder->end - decoder->start;
    request->size = held < request->capacity ? held : request->capacity;
    memcpy(request->into, decoder->buffer + decoder->start, request->size);
    decoder->start += request->size;
    return CLI_READ_DATA;
}

void cli_decoder_close(cli_decoder *decoder)
{
    if (decoder->encoding)
        (void)iconv_close(decoder->converter);
    cli_unpacker_close(&decoder->source);
}
