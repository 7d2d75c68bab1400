/* The stages under an input: a file, then unpacking, then decoding. Each reads the one before it,
 * and passes reads straight through once it knows that it has nothing to do. */
#ifndef CLI_INPUT_STAGES_H
#define CLI_INPUT_STAGES_H

#include <iconv.h>
#include <zlib.h>

#include "input.h"

enum {
    CLI_STAGE_BUFFER = 64 << 10
};

/* One read. With CLI_READ_DATA, `size` is 1 to `capacity`. */
typedef struct cli_request {
    char *into;
    size_t capacity; /* at least CLI_STAGE_BUFFER */
    size_t size;
    int64_t deadline_ms;
    tallis_error *error;
} cli_request;

typedef struct cli_file {
    const char *name;
    int descriptor;
    bool regular;
    bool ended;
    uint64_t position;
    uint64_t size;
} cli_file;

tallis_status cli_file_open(cli_file *file, const char *path, tallis_error *error);
cli_read cli_file_read(cli_file *file, cli_request *request);
void cli_file_close(cli_file *file);

/* Describes bad input as the file's name and then `problem`. Returns CLI_READ_FAILED. */
cli_read cli_file_refuse(const cli_file *file, const cli_request *request, const char *problem);

typedef struct cli_unpacker {
    cli_file file;
    bool examined;
    bool gzip;
    bool in_member; /* a gzip file is any number of members, end to end */
    z_stream stream;
    size_t held; /* bytes at the start of `buffer` that have yet to be examined or passed on */
    char buffer[CLI_STAGE_BUFFER];
} cli_unpacker;

cli_read cli_unpacker_read(cli_unpacker *unpacker, cli_request *request);
void cli_unpacker_close(cli_unpacker *unpacker);

typedef struct cli_decoder {
    cli_unpacker source;
    bool examined;
    const char *encoding; /* NULL for bytes that need no conversion */
    iconv_t converter;
    size_t start; /* the part of `buffer` that has yet to be passed on */
    size_t end;
    char buffer[CLI_STAGE_BUFFER + sizeof(uint32_t)]; /* with room for a split character */
} cli_decoder;

cli_read cli_decoder_read(cli_decoder *decoder, cli_request *request);
void cli_decoder_close(cli_decoder *decoder);

#endif
