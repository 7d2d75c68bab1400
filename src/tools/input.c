/* An input has three stages: a file, then unpacking, then decoding. Each reads the one before it,
 * and passes reads straight through once it knows that it has nothing to do. */
#include "tools/input.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/error.h"
#include "base/thread.h"

enum {
    STAGE_BUFFER = TALLIS_INPUT_BUFFER_MIN,
    PIPE_SIZE = 1 << 20
};

typedef enum read_result {
    READ_DATA,
    READ_IDLE,
    READ_END,
    READ_FAILED
} read_result;

/* One read. With READ_DATA, `size` is 1 to `capacity`. */
typedef struct read_request {
    char *into;
    size_t capacity; /* at least STAGE_BUFFER */
    size_t size;
    tallis_error *error;
} read_request;

typedef struct file_stage {
    const char *name;
    int descriptor;
    bool regular;
    bool ended; /* of a pipe or a terminal; a regular file may grow */
    uint64_t position;
    uint64_t size;
    bool detects_truncation;
    size_t last_size; /* of `last`, which is the bytes before `position` */
    char last[256];
} file_stage;

typedef struct unpack_stage {
    file_stage file;
    bool examined;
    bool gzip;
    bool in_member; /* a gzip file is any number of members, end to end */
    z_stream stream;
    size_t held; /* bytes at the start of `buffer` that have yet to be examined or passed on */
    char buffer[STAGE_BUFFER];
} unpack_stage;

typedef struct decode_stage {
    unpack_stage source;
    bool examined;
    const char *encoding; /* NULL for bytes that need no conversion */
    iconv_t converter;
    size_t start; /* the part of `buffer` that has yet to be passed on */
    size_t end;
    char buffer[STAGE_BUFFER + sizeof(uint32_t)]; /* with room for a split character */
} decode_stage;

struct tallis_input {
    decode_stage decoder;
    char path[];
};

/* The file */

static tallis_status file_open(file_stage *file, const char *path, tallis_error *error)
{
    bool standard = strcmp(path, "-") == 0;
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer, deaf to a request to stop. */
    *file = (file_stage){.name = standard ? "standard input" : path,
                         .descriptor = standard ? STDIN_FILENO
                                                : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    struct stat facts;
    if (file->descriptor < 0 || fstat(file->descriptor, &facts) != 0)
        return tl_fail(error, TALLIS_INVALID, "cannot open %s: %s", file->name,
                       tl_errno_text(errno));
    if (S_ISDIR(facts.st_mode) && !standard)
        return tl_fail(error, TALLIS_INVALID, "%s is a directory", file->name);
    /* With a larger pipe, its writer and its reader wake each other less often. */
    if (S_ISFIFO(facts.st_mode))
        (void)fcntl(file->descriptor, F_SETPIPE_SZ, PIPE_SIZE);
    file->regular = S_ISREG(facts.st_mode);
    file->size = file->regular ? (uint64_t)facts.st_size : 0;
    return TALLIS_OK;
}

static read_result file_refuse(const file_stage *file, const read_request *request,
                               const char *problem)
{
    tl_error_set(request->error, TALLIS_INVALID, "%s %s", file->name, problem);
    return READ_FAILED;
}

/* Comes after a read, since a file may be emptied and grow past the same position before it. */
static bool was_truncated(file_stage *file, tl_slice latest)
{
    char present[sizeof file->last];
    ssize_t size = pread(file->descriptor, present, file->last_size,
                         (off_t)(file->position - file->last_size));
    if (size >= 0 &&
        !tl_slice_equal((tl_slice){present, (size_t)size}, (tl_slice){file->last, file->last_size}))
        return true;
    size_t added = TL_MIN(latest.size, sizeof file->last);
    size_t kept = TL_MIN(file->last_size, sizeof file->last - added);
    memmove(file->last, file->last + file->last_size - kept, kept);
    memcpy(file->last + kept, latest.data + latest.size - added, added);
    file->last_size = kept + added;
    return false;
}

static tallis_status fail_reading(const file_stage *file, tallis_error *error)
{
    return tl_fail(error, TALLIS_INVALID, "cannot read %s: %s", file->name, tl_errno_text(errno));
}

static tallis_status fail_truncated(const file_stage *file, tallis_error *error)
{
    return tl_fail(error, TALLIS_LOST, "%s was truncated while it was read", file->name);
}

static read_result file_read(file_stage *file, read_request *request)
{
    struct pollfd watched = {.fd = file->descriptor, .events = POLLIN};
    if (file->ended)
        return READ_END;
    if (!file->regular && tl_poll(&watched, 1, 0) == 0)
        return READ_IDLE;
    ssize_t size = read(file->descriptor, request->into, request->capacity);
    if (size < 0 && (errno == EINTR || errno == EAGAIN))
        return READ_IDLE;
    if (size < 0) {
        (void)fail_reading(file, request->error);
        return READ_FAILED;
    }
    request->size = (size_t)size;
    if (file->detects_truncation && was_truncated(file, (tl_slice){request->into, request->size})) {
        (void)fail_truncated(file, request->error);
        return READ_FAILED;
    }
    file->position += request->size;
    file->ended = size == 0 && !file->regular;
    return size > 0 ? READ_DATA : READ_END;
}

/* Unpacking */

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

static bool starts_with(const unpack_stage *unpacker, const char *magic)
{
    size_t size = strlen(magic);
    return unpacker->held >= size && memcmp(unpacker->buffer, magic, size) == 0;
}

static read_result fill_packed(unpack_stage *unpacker, const read_request *request)
{
    read_request inner = *request;
    inner.into = unpacker->buffer + unpacker->held;
    inner.capacity = sizeof unpacker->buffer - unpacker->held;
    read_result result = file_read(&unpacker->file, &inner);
    if (result == READ_DATA)
        unpacker->held += inner.size;
    return result;
}

static read_result out_of_memory(const read_request *request)
{
    (void)tl_fail_memory(request->error);
    return READ_FAILED;
}

/* Waits for a second byte only if the first may be gzip's. */
static read_result examine_packed(unpack_stage *unpacker, const read_request *request)
{
    while (unpacker->held == 0 || (unpacker->held == 1 && unpacker->buffer[0] == GZIP_MAGIC[0])) {
        read_result result = fill_packed(unpacker, request);
        if (result == READ_END && unpacker->held > 0)
            break;
        if (result != READ_DATA)
            return result;
    }
    for (size_t i = 0; i < TL_COUNT(other_formats); i++) {
        if (starts_with(unpacker, other_formats[i].magic))
            return file_refuse(&unpacker->file, request, other_formats[i].problem);
    }
    unpacker->gzip = starts_with(unpacker, GZIP_MAGIC);
    if (unpacker->gzip && inflateInit2(&unpacker->stream, MAX_WBITS + 16) != Z_OK)
        return out_of_memory(request);
    unpacker->examined = true;
    return READ_DATA;
}

static read_result refill_stream(unpack_stage *unpacker, const read_request *request)
{
    read_result result = unpacker->held > 0 ? READ_DATA : fill_packed(unpacker, request);
    if (result == READ_END && unpacker->in_member)
        return file_refuse(&unpacker->file, request, "is cut short: its gzip data has no end");
    unpacker->stream.next_in = (Bytef *)unpacker->buffer;
    unpacker->stream.avail_in = (uInt)unpacker->held;
    unpacker->held = 0;
    return result;
}

/* Tapes and some archivers pad a gzip file with zeros. */
static void find_member(unpack_stage *unpacker)
{
    z_stream *stream = &unpacker->stream;
    for (; stream->avail_in > 0 && *stream->next_in == 0; stream->avail_in--)
        stream->next_in++;
    unpacker->in_member = stream->avail_in > 0;
    (void)inflateReset(stream);
}

static read_result gunzip(unpack_stage *unpacker, read_request *request)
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
            return READ_DATA;
        if (code == Z_MEM_ERROR)
            return out_of_memory(request);
        if (code == Z_DATA_ERROR)
            return file_refuse(&unpacker->file, request, "holds damaged gzip data");
        read_result result = stream->avail_in > 0 ? READ_DATA : refill_stream(unpacker, request);
        if (result != READ_DATA)
            return result;
    }
}

static read_result unpacker_read(unpack_stage *unpacker, read_request *request)
{
    read_result result = unpacker->examined ? READ_DATA : examine_packed(unpacker, request);
    if (result != READ_DATA)
        return result;
    if (unpacker->gzip)
        return gunzip(unpacker, request);
    if (unpacker->held == 0)
        return file_read(&unpacker->file, request);
    memcpy(request->into, unpacker->buffer, unpacker->held);
    request->size = unpacker->held;
    unpacker->held = 0;
    return READ_DATA;
}

static void unpacker_close(unpack_stage *unpacker)
{
    if (unpacker->gzip)
        (void)inflateEnd(&unpacker->stream);
}

/* Decoding */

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
static read_result fill_encoded(decode_stage *decoder, const read_request *request)
{
    decoder->end -= decoder->start;
    memmove(decoder->buffer, decoder->buffer + decoder->start, decoder->end);
    decoder->start = 0;
    read_request inner = *request;
    inner.into = decoder->buffer + decoder->end;
    inner.capacity = STAGE_BUFFER;
    read_result result = unpacker_read(&decoder->source, &inner);
    if (result == READ_DATA)
        decoder->end += inner.size;
    return result;
}

static bool may_grow_into_mark(const decode_stage *decoder)
{
    for (size_t i = 0; i < TL_COUNT(marks); i++) {
        if (decoder->end < marks[i].size &&
            memcmp(decoder->buffer, marks[i].bytes, decoder->end) == 0)
            return true;
    }
    return false;
}

/* Whether the first line is ASCII in 16-bit units whose zero byte is at `high`, 0 or 1. That is how
 * some Windows tools save text, with no mark. */
static bool is_wide_ascii(const decode_stage *decoder, size_t high)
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

static mark find_mark(const decode_stage *decoder)
{
    for (size_t i = 0; i < TL_COUNT(marks); i++) {
        if (decoder->end >= marks[i].size &&
            memcmp(decoder->buffer, marks[i].bytes, marks[i].size) == 0)
            return marks[i];
    }
    if (is_wide_ascii(decoder, 1))
        return (mark){.encoding = "UTF-16LE"};
    return (mark){.encoding = is_wide_ascii(decoder, 0) ? "UTF-16BE" : NULL};
}

static read_result examine_encoded(decode_stage *decoder, const read_request *request)
{
    while (may_grow_into_mark(decoder)) {
        read_result result = fill_encoded(decoder, request);
        if (result == READ_END && decoder->end > 0)
            break;
        if (result != READ_DATA)
            return result;
    }
    mark found = find_mark(decoder);
    if (found.encoding) {
        decoder->converter = iconv_open("UTF-8", found.encoding);
        if ((intptr_t)decoder->converter == -1) {
            tl_error_set(request->error, TALLIS_NO_RESOURCES, "cannot read %s as %s: %s",
                         decoder->source.file.name, found.encoding, tl_errno_text(errno));
            return READ_FAILED;
        }
    }
    decoder->start = found.size;
    decoder->encoding = found.encoding;
    decoder->examined = true;
    return READ_DATA;
}

static read_result refuse_encoding(const decode_stage *decoder, const read_request *request,
                                   const char *problem)
{
    tl_error_set(request->error, TALLIS_INVALID, "%s starts as %s text but %s",
                 decoder->source.file.name, decoder->encoding, problem);
    return READ_FAILED;
}

static read_result convert(decode_stage *decoder, read_request *request)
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
            return READ_DATA;
        if (broken)
            return refuse_encoding(decoder, request, "holds bytes that are not");
        read_result result = fill_encoded(decoder, request);
        if (result == READ_END && in_left > 0)
            return refuse_encoding(decoder, request, "ends in the middle of a character");
        if (result != READ_DATA)
            return result;
    }
}

static read_result decoder_read(decode_stage *decoder, read_request *request)
{
    read_result result = decoder->examined ? READ_DATA : examine_encoded(decoder, request);
    if (result != READ_DATA)
        return result;
    if (decoder->encoding)
        return convert(decoder, request);
    if (decoder->start == decoder->end)
        return unpacker_read(&decoder->source, request);
    size_t held = decoder->end - decoder->start;
    request->size = held < request->capacity ? held : request->capacity;
    memcpy(request->into, decoder->buffer + decoder->start, request->size);
    decoder->start += request->size;
    return READ_DATA;
}

static void decoder_close(decode_stage *decoder)
{
    if (decoder->encoding)
        (void)iconv_close(decoder->converter);
    unpacker_close(&decoder->source);
}

/* The input */

tallis_status tallis_input_open(const char *path, tallis_input **input, tallis_error *error)
{
    TL_DEFER_CANCELLATION();
    if (!input || !path)
        return tl_fail(error, TALLIS_INVALID, "the path or the pointer to the input is NULL");
    *input = NULL;
    size_t path_size = strlen(path) + 1;
    tallis_input *opened = calloc(1, sizeof *opened + path_size);
    if (!opened)
        return tl_fail_memory(error);
    memcpy(opened->path, path, path_size);
    tallis_status status = file_open(&opened->decoder.source.file, opened->path, error);
    if (status == TALLIS_OK)
        *input = opened;
    else
        tallis_input_close(opened);
    return status;
}

tallis_status tallis_input_read(tallis_input *input, void *buffer, size_t capacity, size_t *size,
                                tallis_error *error)
{
    TL_DEFER_CANCELLATION();
    if (!input || !buffer || !size || capacity < TALLIS_INPUT_BUFFER_MIN)
        return tl_fail(error, TALLIS_INVALID,
                       "an argument is NULL, or the buffer is under %d bytes",
                       TALLIS_INPUT_BUFFER_MIN);
    tallis_error failure;
    read_request request = {
        .into = buffer, .capacity = TL_MIN(capacity, (size_t)INT32_MAX), .error = &failure};
    read_result result = decoder_read(&input->decoder, &request);
    *size = result == READ_DATA ? request.size : 0;
    if (result == READ_IDLE)
        return tl_fail(error, TALLIS_TIMED_OUT, "nothing has arrived");
    return result == READ_FAILED ? tl_fail_as(error, &failure) : TALLIS_OK;
}

int tallis_input_fd(const tallis_input *input)
{
    return input->decoder.source.file.descriptor;
}

const char *tallis_input_name(const tallis_input *input)
{
    return input->decoder.source.file.name;
}

uint64_t tallis_input_position(const tallis_input *input)
{
    return input->decoder.source.file.position;
}

uint64_t tallis_input_size(const tallis_input *input)
{
    return input->decoder.source.file.size;
}

void tl_input_detect_truncation(tallis_input *input)
{
    file_stage *file = &input->decoder.source.file;
    file->detects_truncation = file->regular && file->name == input->path;
}

bool tl_input_skip(tallis_input *input, size_t size, tl_input_span *span)
{
    const decode_stage *decoder = &input->decoder;
    file_stage *file = &input->decoder.source.file;
    if (!file->detects_truncation || !decoder->examined || decoder->encoding ||
        decoder->start < decoder->end || decoder->source.gzip || decoder->source.held > 0)
        return false;
    span->start = file->position;
    span->size = size;
    off_t end = (off_t)(span->start + size);
    const ssize_t last_size = sizeof span->last;
    if (pread(file->descriptor, span->last, sizeof span->last, end - last_size) != last_size ||
        was_truncated(file, (tl_slice){span->last, sizeof span->last}))
        return false;
    file->position += size;
    (void)lseek(file->descriptor, end, SEEK_SET);
    return true;
}

tallis_status tl_input_read_span(const tallis_input *input, const tl_input_span *span, char *into,
                                 tallis_error *error)
{
    const file_stage *file = &input->decoder.source.file;
    for (size_t done = 0; done < span->size;) {
        ssize_t size =
            pread(file->descriptor, into + done, span->size - done, (off_t)(span->start + done));
        if (size == 0)
            return fail_truncated(file, error);
        if (size < 0 && errno != EINTR)
            return fail_reading(file, error);
        done += (size_t)TL_MAX(size, 0);
    }
    bool is_same =
        memcmp(into + span->size - sizeof span->last, span->last, sizeof span->last) == 0;
    return is_same ? TALLIS_OK : fail_truncated(file, error);
}

void tl_input_rewind(tallis_input *input)
{
    file_stage file = input->decoder.source.file;
    decoder_close(&input->decoder);
    memset(&input->decoder, 0, sizeof input->decoder);
    (void)lseek(file.descriptor, 0, SEEK_SET);
    file.position = 0;
    file.last_size = 0;
    input->decoder.source.file = file;
}

void tallis_input_close(tallis_input *input)
{
    TL_DEFER_CANCELLATION();
    if (!input)
        return;
    decoder_close(&input->decoder);
    if (tallis_input_fd(input) >= 0 && tallis_input_name(input) == input->path)
        (void)close(tallis_input_fd(input));
    free(input);
}
