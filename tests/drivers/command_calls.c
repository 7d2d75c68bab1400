/* Makes one call for each line of input: "command WORD...", "twice WORD..." (a transaction), or
 * "script KEY ARG", which adds 1 to the key and returns ARG as an error unless it is "ok". With
 * idempotent=1 all are marked so. The answer is a line of JSON and a line with the error's message.
 */
#include <string.h>
#include <tallis/command.h>

#include "support/driver.h"

enum {
    WORDS_MAX = 32
};

static const char source[] = "redis.call('INCR', KEYS[1])"
                             "return ARGV[1] == 'ok' or redis.error_reply(ARGV[1] .. ' 1 :1')";

int main(int argc, char **argv)
{
    (void)argc;
    const tallis_command_options options = {.size = sizeof options,
                                            .idempotent = driver_number(argv, "idempotent", 0)};
    tallis_client *client = driver_open();
    tallis_script *script = NULL;
    tallis_error error;
    driver_must(tallis_script_new(&script, source, strlen(source), &error), &error);
    for (char line[256]; driver_read(line, sizeof line);) {
        char *rest = line;
        const char *verb = strsep(&rest, " ");
        const char *items[WORDS_MAX] = {0};
        tallis_words words = {items, NULL, 0};
        while (rest && words.count < WORDS_MAX)
            items[words.count++] = strsep(&rest, " ");

        error = (tallis_error){0};
        if (strcmp(verb, "command") == 0)
            tallis_command_run(client, words, &options, NULL, &error);
        else if (strcmp(verb, "twice") == 0)
            tallis_transaction_run(client, (tallis_words[]){words, words}, 2, &options, NULL,
                                   &error);
        else
            tallis_script_run(client, script, TALLIS_WORDS(items[0]), TALLIS_WORDS(items[1]),
                              &options, NULL, &error);
        driver_say("{'status': '%s'}\n%s", tallis_status_name(error.status), error.message);
    }
    tallis_script_free(script);
    tallis_close(client, NULL);
    return 0;
}
