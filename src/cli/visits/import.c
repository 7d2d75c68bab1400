#include "visits/visits.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* What has been shown of the import so far. */
typedef struct display {
    const tallis_visits_options *options;
    tallis_cancel *token;
    cli_progress bar;
    char bar_name[256];
    tallis_error bad_file; /* the latest, which is held back in case it is the command's error */
    bool mentioned_outage;
    bool mentioned_forwarded;
    bool mentioned_unreadable;
} display;

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static uint64_t counted_before(const tallis_visits_totals *totals)
{
    uint64_t others = totals->counted + totals->expired;
    return totals->lines > others ? totals->lines - others : 0;
}

static void describe(const char *name, const tallis_visits_totals *totals)
{
    const struct {
        uint64_t count;
        const char *what;
    } others[] = {
        {counted_before(totals), "already counted"}, {totals->expired, "past the site's retention"},
        {totals->other_hosts, "of other hosts"},     {totals->assets, "left out as assets"},
        {totals->bots, "left out as bots"},          {totals->errors, "left out as errors"}};
    char text[CLI_COUNT(others) * 64] = "";
    for (size_t i = 0; i < CLI_COUNT(others); i++) {
        if (others[i].count > 0)
            (void)snprintf(text + strlen(text), 64, ", %" PRIu64 " %s", others[i].count,
                           others[i].what);
    }
    cli_say("%s: %" PRIu64 " new view%s%s", name, totals->counted, plural(totals->counted), text);
    if (totals->unchecked > 0)
        cli_say("%s: %" PRIu64 " line%s lacked the path, status or user agent that --exclude needs",
                name, totals->unchecked, plural(totals->unchecked));
    if (totals->doubtful > 0 && totals->counted > 0)
        cli_say("%s: %" PRIu64 " lines equal earlier ones and were taken as views, since clients "
                "repeat requests; if parts of a log were joined, they may be a copy",
                name, totals->doubtful);
}

static void mention_unreadable(const char *name, const tallis_visits_totals *totals)
{
    if (totals->unreadable > 0)
        cli_say("%s: skipped %" PRIu64 " unreadable line%s, the first at line %" PRIu64, name,
                totals->unreadable, plural(totals->unreadable), totals->first_unreadable);
}

static void release_bad_file(display *shown)
{
    if (shown->bad_file.status != TALLIS_OK)
        cli_say("%s", shown->bad_file.message);
    shown->bad_file.status = TALLIS_OK;
}

static void show_end(display *shown, const tallis_visits_progress *progress)
{
    const tallis_visits_totals *totals = progress->totals;
    tallis_status status = progress->error ? progress->error->status : TALLIS_OK;
    cli_progress_end(&shown->bar);
    shown->bar_name[0] = '\0';
    if (status == TALLIS_INVALID) {
        release_bad_file(shown);
        shown->bad_file = *progress->error;
    }
    if (status == TALLIS_OK || status == TALLIS_CANCELLED || shown->options->follow) {
        describe(progress->name, totals);
        mention_unreadable(progress->name, totals);
    } else if (status != TALLIS_INVALID || totals->counted > 0) {
        cli_say("%s: stopped after %" PRIu64 " new view%s%s", progress->name, totals->counted,
                plural(totals->counted),
                status == TALLIS_INVALID ? "" : "; import it again to count the rest");
    }
    if (shown->options->follow && status == TALLIS_LOST)
        cli_say("%s; reading it again", progress->error->message);
}

/* A follower may run for months, so it tells of trouble when that starts. */
static void show_following(display *shown, const tallis_visits_progress *progress)
{
    release_bad_file(shown);
    if (progress->error && !shown->mentioned_outage)
        cli_say("%s; still trying", progress->error->message);
    shown->mentioned_outage = progress->error != NULL;
    if (progress->totals->unreadable > 0 && !shown->mentioned_unreadable) {
        mention_unreadable(progress->name, progress->totals);
        shown->mentioned_unreadable = true;
    }
}

static void show_bar(display *shown, const tallis_visits_progress *progress)
{
    if (!shown->bar_name[0]) {
        (void)snprintf(shown->bar_name, sizeof shown->bar_name, "%s", progress->name);
        shown->bar = cli_progress_start(shown->bar_name, NULL);
    }
    cli_progress_update(&shown->bar, progress->position, progress->file_size);
}

static void on_progress(void *context, const tallis_visits_progress *progress)
{
    display *shown = context;
    if (cli_stopped())
        tallis_cancel_fire(shown->token);
    if (progress->ended)
        show_end(shown, progress);
    else if (shown->options->follow)
        show_following(shown, progress);
    else
        show_bar(shown, progress);

    const uint64_t enough_lines = 20;
    if (progress->totals->forwarded_unused && !shown->mentioned_forwarded &&
        (progress->ended || progress->totals->lines >= enough_lines)) {
        cli_say("%s: most lines have a forwarded address that was not used, because their peer is "
                "public; if that is a CDN or a proxy, the site needs --visitor forwarded",
                progress->name);
        shown->mentioned_forwarded = true;
    }
}

static void print_sum(cli_call *call, const tallis_visits_totals *sum)
{
    if (!call->json) {
        cli_print_int(call, (int64_t)sum->counted);
        return;
    }
    json_t *first = sum->unreadable > 0 ? json_integer((json_int_t)sum->first_unreadable) : NULL;
    json_t *doubtful = sum->doubtful > 0 ? json_integer((json_int_t)sum->doubtful) : NULL;
    json_t *excluded = NULL;
    if (sum->assets + sum->bots + sum->errors + sum->other_hosts > 0)
        excluded = json_pack("{sI sI sI sI}", "assets", (json_int_t)sum->assets, "bots",
                             (json_int_t)sum->bots, "errors", (json_int_t)sum->errors,
                             "other_hosts", (json_int_t)sum->other_hosts);
    cli_print_json(call,
                   json_pack("{sI sI sI sI sI so? so* so*}", "lines", (json_int_t)sum->lines,
                             "counted", (json_int_t)sum->counted, "already_counted",
                             (json_int_t)counted_before(sum), "expired", (json_int_t)sum->expired,
                             "unreadable", (json_int_t)sum->unreadable, "first_unreadable_line",
                             first, "doubtful", doubtful, "excluded", excluded));
}

/* Skips what rotating a log adds to its name: digits, punctuation and a final ".gz". */
static const char *next_letter(const char *name)
{
    while (*name && strchr("0123456789.-_", *name))
        name += strcmp(name, ".gz") == 0 ? strlen(".gz") : 1;
    return name;
}

static bool are_rotations(const char *a, const char *b)
{
    while (*(a = next_letter(a)) == *(b = next_letter(b)) && *a) {
        a++;
        b++;
    }
    return *a == *b;
}

static bool is_named_like_a_log(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    return fnmatch("*[._]log", name, 0) == 0 || fnmatch("*[._]log[._-]*", name, 0) == 0;
}

/* In `import access.log*` the first log takes the place of the site. A site that is among the files
 * too was named on purpose. */
static bool site_is_a_log(const cli_call *call)
{
    const char *site = call->operands[0];
    for (size_t i = 1; i < call->operand_count; i++) {
        if (strcmp(call->operands[i], site) == 0 || strcmp(call->operands[i], "-") == 0)
            return false;
    }
    struct stat file;
    return stat(site, &file) == 0 && S_ISREG(file.st_mode) &&
           (is_named_like_a_log(site) || are_rotations(site, call->operands[1]));
}

tallis_status cli_visits_import(cli_call *call, tallis_visits_options options, tallis_error *error)
{
    if (site_is_a_log(call))
        return cli_fail(error, TALLIS_INVALID,
                        "SITE is missing: '%.160s' is a log file; put the site's name before the "
                        "files, as in 'tallis visits import shop access.log*'",
                        call->operands[0]);
    display shown = {.options = &options};
    options.on_progress = on_progress;
    options.context = &shown;
    tallis_status status = cli_stop_catch(error);
    if (status == TALLIS_OK)
        status = cli_connect(call, error);
    if (status == TALLIS_OK)
        status = tallis_cancel_new(&shown.token, error);
    if (status != TALLIS_OK)
        return status;

    tallis_visits_totals sum = {.size = sizeof sum};
    tallis_cancel *previous = tallis_cancel_use(shown.token);
    status = tallis_visits_import_files(call->client, call->operands[0],
                                        (const char *const *)call->operands + 1,
                                        call->operand_count - 1, &options, &sum, error);
    tallis_cancel_use(previous);
    tallis_cancel_free(shown.token);
    call->has_written |= sum.counted > 0;
    if (status != TALLIS_INVALID)
        release_bad_file(&shown);
    if (status != TALLIS_OK && status != TALLIS_CANCELLED)
        return status;
    print_sum(call, &sum);
    cli_stop_set_exit(call);
    return TALLIS_OK;
}
