#include "input/stages.h"

#include <string.h>

#include "command.h"
#include "message.h"

#define GZIP_MAGIC "\x1f\x8b"

/* Read as lines, these would give wrong counts and no error. */
static const struct {
    const char *magic;
    const char *problem;
} other_formats[] = {
    {"BZh91AY&SY", "is compressed with bzip2; pipe it through bzcat"},
    {"\xfd\x37zXZ", "is compressed with xz; pipe it through xzcat"},
    {"\x28\xb5\x2f\xfd", "is compressed with zstd; pipe it through zstdcat"},
    {"\x04\x22\x4d\x18", "is compressed with lz4; pipe it through lz4cat"},
    {"PK\x03\x04", "is a zip archive or a spreadsheet; unpack it or save it as text"},
};

static bool starts_with(const cli_unpacker *unpacker, const char *magic)
{
    size_t size = strlen(magic);
    return unpacker->held >= size && memcmp(unpacker->buffer, magic, size) == 0;
}

static cli_read fill(cli_unpacker *unpacker, const cli_request *request)
{
    cli_request inner = *request;
    inner.into = unpacker->buffer + unpacker->held;
    inner.capacity = sizeof unpacker->buffer - unpacker->held;
    cli_read result = cli_file_read(&unpacker->file, &inner);
    if (result == CLI_READ_DATA)
        unpacker->held += inner.size;
    return result;
}

static cli_read out_of_memory(const cli_request *request)
{
    (void)cli_fail_memory(request->error);
    return CLI_READ_FAILED;
}

/* Waits for a second byte only if the first may be gzip's. */
static cli_read examine(cli_unpacker *unpacker, const cli_request *request)
{
    while (unpacker->held == 0 || (unpacker->held == 1 && unpacker->buffer[0] == GZIP_MAGIC[0])) {
        cli_read result = fill(unpacker, request);
        if (result == CLI_READ_END && unpacker->held > 0)
            break;
        if (result != CLI_READ_DATA)
            return result;
    }
    for (size_t i = 0; i < CLI_COUNT(other_formats); i++) {
        if (starts_with(unpacker, other_formats[i].magic))
            return cli_file_refuse(&unpacker->file, request, other_formats[i].problem);
    }
    unpacker->gzip = starts_with(unpacker, GZIP_MAGIC);
    if (unpacker->gzip && inflateInit2(&unpacker->stream, MAX_WBITS + 16) != Z_OK)
        return out_of_memory(request);
    unpacker->examined = true;
    return CLI_READ_DATA;
}

static cli_read feed(cli_unpacker *unpacker, const cli_request *request)
{
    cli_read result = unpacker->held > 0 ? CLI_READ_DATA : fill(unpacker, request);
    if (result == CLI_READ_END && unpacker->in_member)
        return cli_file_refuse(&unpacker->file, request, "is cut short: its gzip data has no end");
    unpacker->stream.next_in = (Bytef *)unpacker->buffer;
    unpacker->stream.avail_in = (uInt)unpacker->held;
    unpacker->held = 0;
    return result;
}

/* Tapes and some archivers pad a gzip file with zeros. */
static void find_member(cli_unpacker *unpacker)
{
    z_stream *stream = &unpacker->stream;
    for (; stream->avail_in > 0 && *stream->next_in == 0; stream->avail_in--)
        stream->next_in++;
    unpacker->in_member = stream->avail_in > 0;
    (void)inflateReset(stream);
}

static cli_read gunzip(cli_unpacker *unpacker, cli_request *request)
{
    z_stream *stream = &unpacker->stream;
    for (;;) {
        if (!unpacker->in_member)
            find_member(unpacker);
        stream->next_out = (Bytef *)request->into;
        stream->avail_out = (uInt)request->capacity;
        int code = unpacker->in_member ? inflate(stream, Z_NO_FLUSH) : Z_OK;
        if (code == Z_STREAM_END)
            unpacker->in_member = false;
        /* zlib repeats an error, so what came before it can be handed over first. */
        request->size = request->capacity - stream->avail_out;
        if (request->size > 0)
            return CLI_READ_DATA;
        if (code == Z_MEM_ERROR)
            return out_of_memory(request);
        if (code == Z_DATA_ERROR)
            return cli_file_refuse(&unpacker->file, request, "holds damaged gzip data");
        cli_read result = stream->avail_in > 0 ? CLI_READ_DATA : feed(unpacker, request);
        if (result != CLI_READ_DATA)
            return result;
    }
}

cli_read cli_unpacker_read(cli_unpacker *unpacker, cli_request *request)
{
    cli_read result = unpacker->examined ? CLI_READ_DATA : examine(unpacker, request);
    if (result != CLI_READ_DATA)
        return result;
    if (unpacker->gzip)
        return gunzip(unpacker, request);
    if (unpacker->held == 0)
        return cli_file_read(&unpacker->file, request);
    memcpy(request->into, unpacker->buffer, unpacker->held);
    request->size = unpacker->held;
    unpacker->held = 0;
    return CLI_READ_DATA;
}

void cli_unpacker_close(cli_unpacker *unpacker)
{
    if (unpacker->gzip)
        (void)inflateEnd(&unpacker->stream);
    cli_file_close(&unpacker->file);
}
