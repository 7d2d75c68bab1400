/* Splitting a log into lines, and reading them. */
#include "support/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "features/visits/lines.h"
#include "features/visits/logline.h"

#define TIME "[17/May/2015:10:05:03 +0000]"
#define TIME_S 1431857103
#define REST " \"GET / HTTP/1.1\" 200 5"

static const struct {
    const char *line;
    const char *client;
} readable[] = {
    {"1.2.3.4 - - " TIME REST, "1.2.3.4"},
    {"1.2.3.4 - - " TIME REST " \"-\" \"a \\\"b\\\" [18/May/2015:10:05:03 +0000]\" 0.1 x",
     "1.2.3.4"},
    {"1.2.3.4 - - " TIME " \"-\" 408 -", "1.2.3.4"},
    {"1.2.3.4 - - " TIME " \"\\x16\\x03\\x01\" 400 0", "1.2.3.4"},
    {"1.2.3.4 - - [17/May/2015:15:50:03 +0545]" REST, "1.2.3.4"},
    {"1.2.3.4 - - [16/May/2015:23:05:03 -1100]" REST, "1.2.3.4"},
    {"2001:db8::1 - - " TIME REST, "2001:db8::1"},
    {"fe80::1%eth0 - frank " TIME REST, "fe80::1%eth0"},
    {"unix: - - " TIME REST, "unix:"},
    {"- - - " TIME REST, "-"},
    {"crawl-1_a.Example.com - \"\" " TIME REST, "crawl-1_a.Example.com"},
    {"1.2.3.4 - Ada King [the first] - x " TIME REST, "1.2.3.4"},
    {"1.2.3.4 -   " TIME REST, "1.2.3.4"},
    {"1.2.3.4 ada - " TIME REST, "1.2.3.4"},
    {"::1 ada Ada King " TIME REST, "::1"},
    {"www.example.com:443 1.2.3.4 - - " TIME REST, "1.2.3.4"},
    {"www.example.com ::1 - Ada King " TIME REST, "::1"},
    {"www.example.com:80 1.2.3.4 ada ada " TIME REST, "1.2.3.4"},
    {"1.2.3.4, 10.0.0.1, 10.0.0.2 - - " TIME REST, "1.2.3.4"},
    {"May 17 10:05:03 web1 nginx[7]: 1.2.3.4 - - " TIME REST, "1.2.3.4"},
};

/* Parses a copy of exactly that size, so that the sanitizer sees any read past it. */
static bool parse(const char *text, size_t size, char client[static 256], int64_t *time_s)
{
    char *copy = test_alloc(size, 1);
    memcpy(copy, text, size);
    tl_log_clock clock = {0};
    tl_logline line;
    bool read = tl_logline_parse(&clock, (tl_slice){copy, size}, &line);
    if (read) {
        snprintf(client, 256, "%.*s", TL_SHOW(line.client));
        *time_s = line.time_s;
    }
    free(copy);
    return read;
}

static void a_line_reads_the_same_wherever_it_is_cut(void **state)
{
    (void)state;
    for (size_t i = 0; i < TL_COUNT(readable); i++) {
        const char *text = readable[i].line;
        size_t head = (size_t)(strstr(text, "] \"") + 1 - text);
        for (size_t size = 1; size <= strlen(text); size++) {
            char client[256] = "";
            int64_t time_s = TIME_S;
            bool read = parse(text, size, client, &time_s);
            if (read != (size >= head) || time_s != TIME_S)
                fail_msg("%.*s", (int)size, text);
            assert_string_equal(client, read ? readable[i].client : "");
        }
    }
}

static void other_lines_are_unreadable(void **state)
{
    (void)state;
    static const char *const lines[] = {
        "hello",
        TIME REST,
        "started " TIME,
        "1.2.3.4 - - [31/Apr/2015:10:05:03 +0000]" REST,
        "1.2.3.4 - - [17/Mai/2015:10:05:03 +0000]" REST,
        "1.2.3.4 - - [17/May/2015:24:05:03 +0000]" REST,
        "1.2.3.4 - - [17/May/2015:10:0x:03 +0000]" REST,
        "1.2.3.4 - - [17/May/2015:10:05:03 +2400]" REST,
        "1.2.3.4 - - [17/May/2015:10:05:03]" REST,
        "1.2.3.4 - - [17/May/1969:10:05:03 +0000]" REST,
        "{\"log\":\"1.2.3.4 - - " TIME REST,
        "[Sun May 17 10:05:03 2015] [error] [client 1.2.3.4] File does not exist",
    };
    for (size_t i = 0; i < TL_COUNT(lines); i++) {
        char client[256];
        int64_t time_s;
        if (parse(lines[i], strlen(lines[i]), client, &time_s))
            fail_msg("%s", lines[i]);
    }
}

/* Shows the number, first bytes and size of each line, and "$" after one that has no end. */
static const char *split(tl_slice text, size_t piece, char *out, size_t room)
{
    tl_lines *lines = test_alloc(1, sizeof *lines);
    FILE *shown = fmemopen(out, room, "w");
    tl_slice line;
    for (size_t at = 0; at < text.size; at += piece) {
        tl_lines_feed(lines, (tl_slice){text.data + at, TL_MIN(piece, text.size - at)});
        while (tl_lines_next(lines, &line))
            fprintf(shown, "%" PRIu64 ":%.*s:%zu|", lines->number, (int)TL_MIN(line.size, 8U),
                    line.data, line.size);
    }
    if (tl_lines_last(lines, &line))
        fprintf(shown, "%" PRIu64 ":%.*s$", lines->number, TL_SHOW(line));
    fclose(shown);
    free(lines);
    return out;
}

static void lines_do_not_depend_on_the_pieces(void **state)
{
    (void)state;
    static const char text[] = "\xef\xbb\xbfone\r\n\n two \t\rthr\0\0\0four\n\0\0\r\n"
                               "\xef\xbb\xbf"
                               "five\nsix";
    char out[200];
    for (size_t piece = 1; piece < sizeof text; piece++)
        assert_string_equal(split((tl_slice){text, sizeof text - 1}, piece, out, sizeof out),
                            "1:one:3|3:two:3|4:thr:3|4:four:4|6:five:4|7:six$");
}

static void a_long_line_is_cut_at_one_place(void **state)
{
    (void)state;
    size_t size = 5 * TL_LINE_MAX;
    char *text = test_alloc(size, 1);
    memset(text, 'x', size);
    text[size - 2] = '\n';
    char out[200];
    for (size_t piece = 1000; piece < 2 * size; piece *= 2)
        assert_string_equal(split((tl_slice){text, size}, piece, out, sizeof out),
                            "1:xxxxxxxx:65536|2:x$");
    free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_line_reads_the_same_wherever_it_is_cut),
        cmocka_unit_test(other_lines_are_unreadable),
        cmocka_unit_test(lines_do_not_depend_on_the_pieces),
        cmocka_unit_test(a_long_line_is_cut_at_one_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
