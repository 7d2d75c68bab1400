/* Makes the attempt that `what` names with `amount`, and reports how it went. */
#include <stdio.h>
#include <string.h>

#include "limits/attempt.h"

static const attempt *find(const attempt *list, const char *what)
{
    while (list->what && strcmp(list->what, what) != 0)
        list++;
    return list->what ? list : NULL;
}

int main(int argc, char **argv)
{
    (void)argc;
    const char *what = driver_text(argv, "what", "");
    const attempt *chosen = find(size_attempts, what);
    if (!chosen && !(chosen = find(number_attempts, what)))
        test_die("there is no attempt called '%s'", what);

    tallis_client *client = driver_open();
    tallis_error error = {0};
    tallis_status status = chosen->make(client, driver_number(argv, "amount", 1), &error);
    printf("%s: %s\n", tallis_status_name(status), error.message);
    driver_must(tallis_close(client, &error), &error);
    return 0;
}
