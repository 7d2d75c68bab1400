/* Splitting a log into lines, and reading them. */
#include "support/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "features/uv/cell.h"
#include "tools/import/reader.h"

#define TIME "[17/May/2015:10:05:03 +0000]"
#define TIME_S 1431857103
#define REST " \"GET / HTTP/1.1\" 200 5"
#define COMBINED " - - " TIME REST " \"-\" \"b/1\""

typedef struct example {
    const char *line;
    const char *client; /* NULL if the line is unreadable */
} example;

static tl_log_reader *new_reader(const char *format, tallis_visits_visitor choice)
{
    tl_log_reader *reader = test_alloc(1, sizeof *reader);
    assert_ok(tl_log_reader_init(reader, format, choice, &test_error));
    return reader;
}

/* Reads a copy of exactly that size, so that the sanitizer sees any read past it. */
static bool reads_as(tl_log_reader *reader, tl_slice line, const char *client)
{
    char *copy = memcpy(test_alloc(line.size, 1), line.data, line.size);
    tl_view view;
    bool is_view = tl_view_read(reader, (tl_slice){copy, line.size}, &view) == TL_LINE_VIEW;
    if (is_view)
        tl_view_read_rest(reader, &view);
    free(copy);
    if (!is_view || !client)
        return !is_view && !client;
    return view.visitor.hash == tl_id_hash(tl_text(client)) && view.when.time_s == TIME_S;
}

static void check(const char *format, tallis_visits_visitor choice, const example *examples,
                  size_t count)
{
    tl_log_reader *reader = new_reader(format, choice);
    size_t failures = 0;
    for (const example *one = examples; one < examples + count; one++) {
        for (size_t size = 1; size < strlen(one->line) && one->line[0] != '#'; size++)
            reads_as(reader, (tl_slice){one->line, size}, NULL);
        if (!reads_as(reader, tl_text(one->line), one->client)) {
            print_error("not %s: %s\n", one->client ? one->client : "unreadable", one->line);
            failures++;
        }
    }
    free(reader);
    assert_int_equal(failures, 0);
}

#define CHECK(format, choice, ...)                                                                 \
    check(format, choice, (const example[]){__VA_ARGS__},                                          \
          sizeof((const example[]){__VA_ARGS__}) / sizeof(example))

static const example common_lines[] = {
    {"1.2.3.4 - - " TIME REST, "1.2.3.4"},
    {"1.2.3.4 - - " TIME REST " \"-\" \"a \\\"b\\\" [18/May/2015:10:05:03 +0000]\" 0.1 x",
     "1.2.3.4"},
    {"1.2.3.4 - - " TIME " \"-\" 408 -", "1.2.3.4"},
    {"1.2.3.4 - - " TIME " \"\\x16\\x03\\x01\" 400 0", "1.2.3.4"},
    {"1.2.3.4 - - [17/May/2015:15:50:03 +0545]" REST, "1.2.3.4"},
    {"1.2.3.4 - - [16/May/2015:23:05:03 -1100]" REST, "1.2.3.4"},
    {"1.2.3.4 - - [2015-05-17T12:05:03.250+02:00]" REST, "1.2.3.4"},
    {"1.2.3.4 - - [17/May/2015 10:05:03]" REST, "1.2.3.4"},
    {"1.2.3.4 - - [1431857103.250]" REST, "1.2.3.4"},
    {"2001:db8::1 - - " TIME REST, "2001:db8::1"},
    {"[2001:0DB8:0::1]:50100 - - " TIME REST, "2001:db8::1"},
    {"::ffff:1.2.3.4 - - " TIME REST, "1.2.3.4"},
    {"\"1.2.3.4:50100\" - - " TIME REST, "1.2.3.4"},
    {"fe80::1%eth0 - frank " TIME REST, "fe80::1"},
    {"crawl-1_a.Example.com - \"\" " TIME REST, "crawl-1_a.example.com"},
    {"localhost - - " TIME REST, "localhost"},
    {"1.2.3.4 - Ada King [the first] - x " TIME REST, "1.2.3.4"},
    {"1.2.3.4 -   " TIME REST, "1.2.3.4"},
    {"1.2.3.4 ada - " TIME REST, "1.2.3.4"},
    {"::1 ada Ada King " TIME REST, "::1"},
    {"1.2.3.4 shop.example - - " TIME REST, "1.2.3.4"},
    {"shop.example:443 1.2.3.4 - - " TIME REST, "1.2.3.4"},
    {"shop.example:443 dsl.isp.example - - " TIME REST, "dsl.isp.example"},
    {"5.6.7.8:443 1.2.3.4 - - " TIME REST, "1.2.3.4"},
    {"shop.example ::1 - Ada King " TIME REST, "::1"},
    {"shop.example:80 1.2.3.4 ada ada " TIME REST, "1.2.3.4"},
    {"1.2.3.4, 10.0.0.1, 10.0.0.2 - - " TIME REST, "1.2.3.4"},
    {"1.2.3.4, 10.0.0.9 10.0.0.1 - - " TIME REST, "1.2.3.4"},
    {"1.2.3.4 10.0.0.1 - - " TIME REST, "1.2.3.4"},
    {"10.0.0.1 (6.6.6.6, 1.2.3.4) - - " TIME REST, "1.2.3.4"},
    {"- 1.2.3.4 - - " TIME REST, "1.2.3.4"},
    {"10.0.0.1 - [1.2.3.4] - - " TIME REST, "1.2.3.4"},
    {"May 17 10:05:03 web1 nginx[7]: 1.2.3.4 - - " TIME REST, "1.2.3.4"},
    {"<190>May  7 10:05:03 10.0.0.5 httpd: dsl.isp.example - - " TIME REST, "dsl.isp.example"},
    {"2015-05-17T10:05:04.1+00:00 10.0.0.5 nginx: 1.2.3.4 77 - " TIME REST, "1.2.3.4"},
    {"<190>1 2015-05-17T10:05:04Z 10.0.0.5 nginx - - - 1.2.3.4 - - " TIME REST, "1.2.3.4"},
    {"<190>1 - web1 nginx 7 - [a ip=\"5.6.7.8\"][b] 1.2.3.4 - - " TIME REST, "1.2.3.4"},
    {"<190>1 - 10.0.0.5 nginx 7 - - \xef\xbb\xbf"
     "1.2.3.4 - - " TIME REST,
     "1.2.3.4"},
    {"<30>2015-05-17T10:05:04Z 10.0.0.5 0f3a9c[7]: dsl.isp.example - - " TIME REST,
     "dsl.isp.example"},
    {"1.2.3.4 - SHOP\\ada " TIME REST, "1.2.3.4"},
    {"localhost 1.2.3.4 - - " TIME REST, "1.2.3.4"},
    {"[pod/web-1/nginx] 1.2.3.4 - - " TIME REST, "1.2.3.4"},
    {"web1 nginx - - - 1.2.3.4 - - " TIME REST, "1.2.3.4"},
    {"web-1  | 1.2.3.4 - - " TIME REST, "1.2.3.4"},
    {"2015-05-17T10:05:04.123456789Z stdout F 1.2.3.4 - - " TIME REST, "1.2.3.4"},
};

static void a_common_line_reads_the_same_wherever_it_is_cut(void **state)
{
    (void)state;
    check(NULL, TALLIS_VISITS_AUTO, common_lines, TL_COUNT(common_lines));
    tl_log_reader *reader = new_reader(NULL, TALLIS_VISITS_AUTO);
    for (const example *one = common_lines; one < common_lines + TL_COUNT(common_lines); one++) {
        size_t head = (size_t)(strstr(one->line, "] \"") + 1 - one->line);
        for (size_t size = 1; size <= strlen(one->line); size++) {
            if (!reads_as(reader, (tl_slice){one->line, size}, size >= head ? one->client : NULL))
                fail_msg("%.*s", (int)size, one->line);
        }
    }
    free(reader);
}

static void a_client_or_a_time_is_never_guessed(void **state)
{
    (void)state;
    CHECK(NULL, TALLIS_VISITS_AUTO, {"hello", NULL}, {TIME REST, NULL}, {"started " TIME, NULL},
          {"unix: - - " TIME REST, NULL}, {"- - - " TIME REST, NULL},
          {"1.2.3.4 5.6.7.8 - - " TIME REST, NULL},
          {"shop.example dsl.isp.example - - " TIME REST, NULL},
          {"shop.example - - - " TIME REST, NULL}, {"1.2.3.456 - - " TIME REST, NULL},
          {"<190>1 - web1 nginx - - - - - - " TIME REST, NULL},
          {"10.0.0.1" COMBINED " \"unknown\"", NULL},
          {"1.2.3.4 - - [31/Apr/2015:10:05:03 +0000]" REST, NULL},
          {"1.2.3.4 - - [17/Mai/2015:10:05:03 +0000]" REST, NULL},
          {"1.2.3.4 - - [17/May/2015:24:05:03 +0000]" REST, NULL},
          {"1.2.3.4 - - [17/May/2015:10:0x:03 +0000]" REST, NULL},
          {"1.2.3.4 - - [17/May/2015:10:05:03 +2400]" REST, NULL},
          {"1.2.3.4 - - [17/May/1969:10:05:03 +0000]" REST, NULL},
          {"1.2.3.4 - - [05/06/2015:10:05:03 +0000]" REST, NULL},
          {"{\"log\":\"1.2.3.4 - - " TIME REST, NULL},
          {"{\"time\":1431857103,\"upstream\":{\"ip\":\"5.6.7.8\"}}", NULL},
          {"[Sun May 17 10:05:03 2015] [error] [client 1.2.3.4] File does not exist", NULL},
          {"2015/05/17 10:05:03 [error] 7#7: *1 open() failed, client: 1.2.3.4, server: x", NULL});
}

static void a_private_peer_gives_way_to_what_it_forwarded(void **state)
{
    (void)state;
    CHECK(NULL, TALLIS_VISITS_AUTO,
          {"10.0.0.1" COMBINED " \"6.6.6.6, 1.2.3.4, 172.16.0.9\"", "1.2.3.4"},
          {"::1" COMBINED " \"1.2.3.4:50100\"", "1.2.3.4"},
          {"unix:" COMBINED " \"1.2.3.4\"", "1.2.3.4"}, {"10.0.0.1" COMBINED " \"-\"", "10.0.0.1"},
          {"10.0.0.1" COMBINED " \"192.168.1.5, 10.0.0.9\"", "192.168.1.5"},
          {"10.0.0.1" COMBINED " 0.003 \"shop.example\" \"1.2.3.4\"", "1.2.3.4"},
          {"10.0.0.1" COMBINED " rt=0.003 ua=\"5.6.7.8\" xff=\"1.2.3.4\"", "1.2.3.4"},
          {"10.0.0.1" COMBINED " 90 0.003 [web-80] [] 5.6.7.8:80 5", "10.0.0.1"},
          {"10.0.0.1 - - " TIME REST " \"-\" \"a\\\" \\\"6.6.6.6\"", "10.0.0.1"},
          {"172.32.0.1" COMBINED " \"6.6.6.6\"", "172.32.0.1"});
    CHECK(NULL, TALLIS_VISITS_PEER, {"10.0.0.1" COMBINED " \"1.2.3.4\"", "10.0.0.1"},
          {"1.2.3.4, 10.0.0.9 10.0.0.1 - - " TIME REST, "10.0.0.1"});
    CHECK(NULL, TALLIS_VISITS_FORWARDED, {"5.6.7.8" COMBINED " \"1.2.3.4\"", "1.2.3.4"},
          {"5.6.7.8" COMBINED " \"-\"", "5.6.7.8"}, {"5.6.7.8" COMBINED, NULL});
}

#define CADDY(logger, request)                                                                     \
    "{\"level\":\"info\",\"ts\":1431857103.5,\"logger\":\"http.log." logger                        \
    "\",\"msg\":\"\",\"request\":{" request "},\"status\":200}"

static void json_lines_are_read(void **state)
{
    (void)state;
    CHECK(
        NULL, TALLIS_VISITS_AUTO,
        {"{ \"remote_addr\" : \"1.2.3.4\", \"msec\" : \"1431857103.250\" }", "1.2.3.4"},
        {"{\"request\":\"GET /\\\",\\\"ip\\\":\\\"6.6.6.6\",\"remote_addr\":\"10.0.0.1\","
         "\"time_local\":\"17\\/May\\/2015:10:05:03 +0000\",\"http_x_forwarded_for\":\"1.2.3.4\"}",
         "1.2.3.4"},
        {"{\"time\":\"2015-05-17T10:05:03Z\",\"remote_addr\":\"10.0.0.1\",\"xff\":\"\"}",
         "10.0.0.1"},
        {CADDY("access.log0", "\"remote_addr\":\"[2001:db8::1]:50100\""), "2001:db8::1"},
        {CADDY("access", "\"remote_ip\":\"5.6.7.8\",\"client_ip\":\"1.2.3.4\""), "1.2.3.4"},
        {CADDY("access", "\"remote_ip\":\"1.2.3.4\",\"headers\":{\"Client-Ip\":[\"6.6.6.6\"]}"),
         "1.2.3.4"},
        {CADDY("access", "\"remote_ip\":\"::1\",\"client_ip\":\"::1\",\"headers\":{\"X-Forwarded-"
                         "For\":[\"6.6.6.6\",\"1.2.3.4\"]}"),
         "1.2.3.4"},
        {CADDY("error", "\"remote_ip\":\"1.2.3.4\""), NULL},
        {"{\"ClientAddr\":\"10.0.0.1:50100\",\"ClientHost\":\"1.2.3.4\",\"ServiceAddr\":\"10.0.0.7:"
         "80\","
         "\"StartUTC\":\"2015-05-17T10:05:03.123456789Z\",\"time\":\"2015-05-17T10:05:09Z\"}",
         "1.2.3.4"},
        {"{\"ClientIP\":\"1.2.3.4\",\"EdgeEndTimestamp\":1431857109000000000,"
         "\"EdgeStartTimestamp\":1431857103000000000}",
         "1.2.3.4"},
        {"{\"log\":\"1.2.3.4 - - " TIME
         " \\\"GET /?a\\u0026b\\\" 200 5\\n\",\"time\":\"2015-05-17T10:05:09Z\"}",
         "1.2.3.4"},
        {"{\"log\":\"1.2.3.4 - - " TIME
         " \\\"GET /long\",\"stream\":\"stdout\",\"attrs\":{\"ip\":\"6.6.6.6\"}}",
         "1.2.3.4"},
        {"{\"log\":\"{\\\"ts\\\":1431857103250,\\\"ip\\\":\\\"1.2.3.4\\\"}\\r\\n\"}", "1.2.3.4"},
        {"May 17 10:05:03 web1 nginx: {\"ts\":1431857103,\"ip\":\"1.2.3.4\"}", "1.2.3.4"});
}

#define HAPROXY                                                                                    \
    " [17/May/2015:10:05:03.250] web~ app/one 0/0/-1/9/+10 200 5 - - ---- 1/1/0/0/0 0/0 "
#define BALANCED " 0.1 0.1 0.1 200 200 9 5 \"GET http://shop.example:80/ HTTP/1.1\" \"b/1\" - -"

static void other_producers_lines_are_read(void **state)
{
    (void)state;
    CHECK(
        NULL, TALLIS_VISITS_AUTO,
        {"May 17 10:05:03 lb haproxy[7]: 1.2.3.4:50100" HAPROXY "\"GET / HTTP/1.1\"", "1.2.3.4"},
        {"2001:db8::1:5010" HAPROXY "\"GET / HTTP/1.1\"", "2001:db8::1"},
        {"10.0.0.1:50100" HAPROXY "{shop.example|1.2.3.4} {} \"GET / HTTP/1.1\"", "1.2.3.4"},
        {"10.0.0.1:50100" HAPROXY "{5.6.7.8|1.2.3.4} \"GET / HTTP/1.1\"", NULL},
        {"1.2.3.4:50100 [17/May/2015:10:05:03.250] web/1: SSL handshake failure", NULL},
        {"h2 2015-05-17T10:05:03.250000Z app/a/01 2001:db8::1:5010 -" BALANCED, "2001:db8::1"},
        {"2015-05-17T10:05:03.250000Z classic 1.2.3.4:50100 10.0.0.7:80" BALANCED, "1.2.3.4"},
        {"0f0f files " TIME " 1.2.3.4 arn:aws:iam::1:user/a 3E REST.GET.OBJECT a.png" REST,
         "1.2.3.4"},
        {"0f0f files " TIME " - AmazonS3 3E S3.EXPIRE.OBJECT a.png \"-\" - -", NULL},
        {TIME " HIT 502, 200 200 - GET https shop.example \"/\" [Client 1.2.3.4] [Length 5]",
         "1.2.3.4"},
        {TIME " 301 - GET http shop.example \"/\" [Client 2001:db8::1] [Length 5]", "2001:db8::1"},
        {TIME " 1.2.3.4 TLSv1.3 TLS_AES_128_GCM_SHA256 \"GET / HTTP/1.1\" 5", "1.2.3.4"},
        {"#Fields: date time s-ip cs-uri-stem c-ip sc-status X-Forwarded-For", NULL},
        {"2015-05-17 10:05:03 5.6.7.8 / 10.0.0.1 200 6.6.6.6,+1.2.3.4", "1.2.3.4"},
        {"#Fields: date time cs-uri-query cs(User-Agent) c-ip cs-host", NULL},
        {"2015-05-17 10:05:03 ids=1,2, b/1 1.2.3.4 shop.example", "1.2.3.4"},
        {"2015-05-17 10:05:03.250 - \"b/1 like c\" 1.2.3.4 shop.example", "1.2.3.4"},
        {"2015-05-17 10:05:03 \"a b/1 ::1%0 shop.example", "::1"},
        {"2015-05-17\t10:05:03\t-\tb/1 like c\t1.2.3.4\tshop.example", "1.2.3.4"},
        {"2015-05-17 10:05:03 - 1.2.3.4 shop.example", NULL},
        {"#Fields: date time x-edge-location c-ip cs(Host) x-forwarded-for", NULL},
        {"2015-05-17\t10:05:03\tAMS1\t1.2.3.4\td1.cloudfront.example\t-", "1.2.3.4"});
}

static void a_users_own_format_is_read(void **state)
{
    (void)state;
    CHECK("log_format timed escape=default '$msec|$http_user_agent|$server_addr|'\n "
          "'${remote_addr}|$http_x_real_ip';",
          TALLIS_VISITS_AUTO, {"1431857103.250|a b|5.6.7.8|1.2.3.4|-", "1.2.3.4"},
          {"1431857103.250|a b|5.6.7.8|10.0.0.1|1.2.3.4", "1.2.3.4"}, {"1.2.3.4" COMBINED, NULL});
    CHECK("{\"at\":\"$time_iso8601\",\"who\":\"$remote_addr\"}", TALLIS_VISITS_AUTO,
          {"{\"at\":\"2015-05-17T10:05:03+00:00\",\"who\":\"1.2.3.4\"}", "1.2.3.4"});
    CHECK("LogFormat \"%A %h %l %u %t \\\"%r\\\" %>s\" mine", TALLIS_VISITS_AUTO,
          {"5.6.7.8 1.2.3.4 - Ada [x] " TIME REST, "1.2.3.4"},
          {"May 17 10:05:03 web1 httpd: 5.6.7.8 1.2.3.4 - - " TIME REST, "1.2.3.4"});
    CHECK("%{%Y-%m-%d %T}t.%{msec_frac}t %{%z}t\\t100%% \"%{X-Forwarded-For}i\"",
          TALLIS_VISITS_AUTO,
          {"2015-05-17 12:05:03.250 +0200\t100% \"6.6.6.6, 1.2.3.4\"", "1.2.3.4"});
    CHECK("LogFormat \"%^FB %{a}^ti \\\"%U%q\\\" \\\n%{%Y-%m-%d}tT%{%T}t.%{msec_frac}tZ %h\" x",
          TALLIS_VISITS_AUTO, {"17 - \"/a?b\" 2015-05-17T10:05:03.250Z 1.2.3.4", "1.2.3.4"});
    CHECK("%t %{c}a %a", TALLIS_VISITS_AUTO, {TIME " 5.6.7.8 1.2.3.4", "1.2.3.4"});
    CHECK("%t %a %{c}a", TALLIS_VISITS_PEER, {TIME " 1.2.3.4 5.6.7.8", "5.6.7.8"});
    CHECK("$msec|$uri$is_args$args|$remote_addr", TALLIS_VISITS_AUTO,
          {"1431857103.250|/a?b|1.2.3.4", "1.2.3.4"});
    CHECK("iis", TALLIS_VISITS_AUTO,
          {"2015-05-17 10:05:03 5.6.7.8 GET / - 443 - 1.2.3.4 b/1 - 200 0 0 1", "1.2.3.4"});

    static const char *const refused[][2] = {
        {"nginx-ish", "combined"}, {"$remote_addr $status", "no time"}, {"%t %r", "no client"}};
    for (size_t i = 0; i < TL_COUNT(refused); i++) {
        tl_log_reader *reader = test_alloc(1, sizeof *reader);
        assert_status(tl_log_reader_init(reader, refused[i][0], 0, &test_error), TALLIS_INVALID);
        assert_non_null(strstr(test_error.message, refused[i][1]));
        free(reader);
    }
}

/* Each line is a crawler's failed request for an image at shop.example. */
static void every_format_has_the_fields_that_filters_need(void **state)
{
    (void)state;
    static const char *const lines[] = {
        "Shop.Example:443 1.2.3.4 - - " TIME
        " \"GET /a.PNG?v=1 HTTP/1.1\" 404 5 \"-\" \"SomeBot/1\"",
        "1.2.3.4 shop.example - " TIME " \"GET /a.png HTTP/1.1\" 404 5 \"-\" \"SomeBot/1\"",
        "1.2.3.4 - - " TIME
        " \"GET /a.png HTTP/1.1\" 404 5 \"-\" \"SomeBot/1\" \"-\" host=shop.example",
        "{\"ts\":1431857103,\"request\":{\"remote_ip\":\"1.2.3.4\",\"host\":\"shop.example\","
        "\"uri\":\"/a.png\","
        "\"headers\":{\"User-Agent\":[\"SomeBot/1\"]}},\"status\":404}",
        "{\"ClientAddr\":\"1.2.3.4:50100\",\"DownstreamStatus\":404,\"RequestHost\":\"shop."
        "example\","
        "\"RequestPath\":\"/"
        "a.png\",\"StartUTC\":\"2015-05-17T10:05:03Z\",\"request_User-Agent\":\"SomeBot/1\"}",
        "http 2015-05-17T10:05:03Z app/a/01 1.2.3.4:50100 - -1 -1 -1 503 - 9 5 \"GET "
        "http://shop.example:80/a.png HTTP/1.1\" \"SomeBot/1\"",
        "0f0f shop.example " TIME " 1.2.3.4 - 3E WEBSITE.GET.OBJECT a.png \"GET /a.png HTTP/1.1\" "
        "404 NoSuchKey 5 - 9 - \"-\" \"SomeBot/1\" -",
        TIME " - 404 404 - GET https shop.example \"/a.png\" [Client 1.2.3.4] [Length 5] [Gzip -] "
             "[Sent-to app] \"SomeBot/1\" \"-\"",
        "1.2.3.4:50100 [17/May/2015:10:05:03.250] web app/one 0/0/1/9/10 404 5 - - ---- 1/1/0/0/0 "
        "0/0 {shop.example|SomeBot/1} \"GET /a.png HTTP/1.1\"",
        "#Fields: date time x-edge-location c-ip cs(Host) cs-uri-stem sc-status cs(User-Agent) "
        "x-host-header",
        "2015-05-17\t10:05:03\tAMS1\t1.2.3.4\td1.cloudfront.example\t/a.png\t404\tSomeBot/"
        "1\tshop.example",
    };
    tl_log_reader *reader = new_reader(NULL, TALLIS_VISITS_AUTO);
    for (size_t i = 0; i < TL_COUNT(lines); i++) {
        tl_view view;
        tl_line_kind kind = tl_view_read(reader, tl_text(lines[i]), &view);
        if (kind == TL_LINE_COMMENT)
            continue;
        assert_int_equal(kind, TL_LINE_VIEW);
        tl_view_read_rest(reader, &view);
        if (tl_view_is_of_host(&view, tl_text("shop.example")) != TL_ANSWER_YES ||
            tl_view_is_of_host(&view, tl_text("www.shop.example")) != TL_ANSWER_NO ||
            tl_view_is_asset(&view) != TL_ANSWER_YES ||
            tl_view_is_bot(reader, &view) != TL_ANSWER_YES ||
            tl_view_is_error(&view) != TL_ANSWER_YES)
            fail_msg("%s", lines[i]);
    }
    free(reader);
}

static void show_lines(FILE *shown, tl_slice text, uint64_t *ended)
{
    tl_lines lines = tl_lines_of(text);
    for (tl_slice line; tl_lines_next(&lines, &line);)
        fprintf(shown, "%" PRIu64 ":%.*s:%zu|", *ended + lines.number, (int)TL_MIN(line.size, 8U),
                line.data, line.size);
    *ended += lines.ended;
}

/* Shows the number, first bytes and size of each line, and "$" after one that has no end. */
static const char *split(tl_slice text, size_t size, char *out, size_t room)
{
    tl_held_line *rest = test_alloc(1, sizeof *rest);
    FILE *shown = fmemopen(out, room, "w");
    uint64_t ended = 0;
    for (size_t at = 0; at < text.size; at += size) {
        tl_slice piece = {text.data + at, TL_MIN(size, text.size - at)};
        tl_slice body = tl_piece_body(piece);
        show_lines(shown, tl_piece_end_line(rest, piece, body), &ended);
        tl_piece_hold_rest(rest, piece, body);
        show_lines(shown, body, &ended);
    }
    if (rest->size > 0)
        fprintf(shown, "%" PRIu64 ":%.*s$", ended + 1, TL_SHOW(tl_held_text(rest)));
    fclose(shown);
    free(rest);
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
        cmocka_unit_test(a_common_line_reads_the_same_wherever_it_is_cut),
        cmocka_unit_test(a_client_or_a_time_is_never_guessed),
        cmocka_unit_test(a_private_peer_gives_way_to_what_it_forwarded),
        cmocka_unit_test(json_lines_are_read),
        cmocka_unit_test(other_producers_lines_are_read),
        cmocka_unit_test(a_users_own_format_is_read),
        cmocka_unit_test(every_format_has_the_fields_that_filters_need),
        cmocka_unit_test(lines_do_not_depend_on_the_pieces),
        cmocka_unit_test(a_long_line_is_cut_at_one_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
