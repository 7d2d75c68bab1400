/* Imports a log twice, which counts it once, and prints the site's days. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <tallis/tallis.h>

static const char site[] = "example:blog";
static const char log_text[] =
    "203.0.113.7 - - [17/May/2015:10:05:03 +0000] \"GET / HTTP/1.1\" 200 512\n"
    "203.0.113.7 - - [17/May/2015:10:05:09 +0000] \"GET /about HTTP/1.1\" 200 980\n"
    "2001:db8::42 - - [17/May/2015:22:30:00 +0000] \"GET / HTTP/1.1\" 200 512\n";

static tallis_status import_log(tallis_client *client, tallis_error *error)
{
    tallis_visits_options options = {.size = sizeof options, .zone = "Europe/Paris"};
    tallis_visits_import *import = NULL;
    tallis_status status = tallis_visits_import_open(client, site, &options, &import, error);
    if (status == TALLIS_OK)
        status = tallis_visits_import_write(import, log_text, sizeof log_text - 1, error);
    if (status == TALLIS_OK)
        status = tallis_visits_import_finish(import, error);
    tallis_visits_import_close(import);
    return status;
}

static tallis_status print_days(tallis_client *client, tallis_error *error)
{
    tallis_visits_report *report = NULL;
    tallis_status status = tallis_visits_report_get(client, site, NULL, &report, error);
    for (size_t i = 0; status == TALLIS_OK && i < report->count; i++) {
        const tallis_visits_row *row = &report->rows[i];
        printf("%s: views %" PRId64 ", visitors %" PRId64 "\n", row->period, row->views,
               row->visitors);
    }
    tallis_visits_report_free(report);
    return status;
}

int main(void)
{
    tallis_client *client = NULL;
    tallis_error error;
    tallis_status status = tallis_open(&client, getenv("TALLIS_URL"), &error);
    for (int i = 0; i < 2 && status == TALLIS_OK; i++)
        status = import_log(client, &error);
    if (status == TALLIS_OK)
        status = print_days(client, &error);
    if (status == TALLIS_OK)
        status = tallis_visits_delete(client, site, &error);
    if (status != TALLIS_OK)
        fprintf(stderr, "%s\n", error.message);
    tallis_close(client, NULL);
    return status == TALLIS_OK ? 0 : 1;
}
