#include "features/command/command.h"

#include "base/arguments.h"
#include "engine/pack.h"
#include "net/resp.h"
#include "runtime/client.h"
#include "runtime/keys.h"

tallis_status tl_draft_init(tl_draft *draft, tallis_client *client,
                            const tallis_command_options *options, tallis_error *error)
{
    *draft = (tl_draft){.client = client};
    tallis_status status = tl_client_check(client, error);
    if (status != TALLIS_OK)
        return status;
    return tl_options_read(&draft->options, sizeof draft->options, options, error);
}

void tl_draft_free(tl_draft *draft)
{
    tl_buffer_free(&draft->body);
    tl_buffer_free(&draft->key);
    tl_buffer_free(&draft->other_keys.packed);
    tl_buffer_free(&draft->scratch);
    tl_buffer_free(&draft->script_keys.packed);
    tl_buffer_free(&draft->script_arguments);
}

/* Past the server's own limits it would hang up on every call that shares the connection. */
static tallis_status count_words(tl_draft *draft, tallis_words words, tallis_error *error)
{
    if (words.count > TALLIS_COMMAND_WORDS_MAX - draft->words)
        return tl_fail(error, TALLIS_INVALID, "the call has over %d words",
                       TALLIS_COMMAND_WORDS_MAX);
    draft->words += words.count;
    for (size_t i = 0; i < words.count; i++) {
        if (!words.items || (!words.items[i] && (!words.sizes || words.sizes[i] > 0)))
            return tl_fail(error, TALLIS_INVALID, "word %zu is NULL", i);
        size_t size = tl_word_at(words, i).size;
        if (size > TALLIS_COMMAND_BYTES_MAX - draft->bytes)
            return tl_fail(error, TALLIS_INVALID, "the call has over %zu MiB",
                           TALLIS_COMMAND_BYTES_MAX >> 20);
        draft->bytes += size;
    }
    return TALLIS_OK;
}

static void note_key(tl_draft *draft, tl_slice key)
{
    if (!draft->has_key)
        tl_buffer_put(&draft->key, key);
    else if (!tl_slice_equal(key, tl_buffer_slice(&draft->key)))
        tl_key_list_add(&draft->other_keys, key);
    draft->has_key = true;
}

static void add_word(tl_draft *draft, tl_slice word, tl_word_role role)
{
    if (role != TL_WORD_PLAIN && tl_client_settings(draft->client)->prefix_size > 0) {
        draft->scratch.size = 0;
        tl_key_named(&draft->scratch, draft->client, word);
        word = tl_buffer_slice(&draft->scratch);
    }
    if (role == TL_WORD_KEY)
        note_key(draft, word);
    tl_resp_bulk(&draft->body, word);
}

static tallis_status describe_unknown(tl_draft *draft, tallis_words command, tl_entry *entry,
                                      tallis_error *error)
{
    const tallis_command_options *options = &draft->options;
    if (options->first_key > 0 || options->key_count > 0) {
        if (options->first_key == 0 || options->first_key > command.count ||
            options->key_count > command.count - options->first_key)
            return tl_fail(error, TALLIS_INVALID,
                           "first_key and key_count lie outside the command's arguments");
        entry->keys =
            (tl_key_range){options->first_key, options->first_key + options->key_count, 1};
        return TALLIS_OK;
    }
    if (command.count > 1 && tl_client_settings(draft->client)->prefix_size > 0)
        return tl_fail(
            error, TALLIS_INVALID,
            "%.*s is unknown to Tallis, so first_key and key_count must say which of its "
            "words take the URL's prefix",
            TL_SHOW_NAME(tl_word_at(command, 0)));
    entry->leading_key = !options->route;
    return TALLIS_OK;
}

tallis_status tl_draft_add_command(tl_draft *draft, tallis_words command, tallis_error *error)
{
    tallis_status status = count_words(draft, command, error);
    if (status != TALLIS_OK)
        return status;
    if (tl_word_at(command, 0).size == 0)
        return tl_fail(error, TALLIS_INVALID, "the command is empty");
    tl_entry entry;
    status = tl_catalogue_find(command, &entry, error);
    if (status == TALLIS_OK && !entry.known)
        status = describe_unknown(draft, command, &entry, error);
    if (status != TALLIS_OK)
        return status;

    draft->commands++;
    draft->runs_script |= entry.runs_script;
    draft->publishes |= entry.publishes;
    draft->effect = entry.effect;
    tl_resp_array(&draft->body, command.count);
    for (size_t i = 0; i < command.count; i++)
        add_word(draft, tl_word_at(command, i), tl_entry_role(&entry, command, i));
    return TALLIS_OK;
}

static void pack_operands(tl_draft *draft, tallis_words keys, tallis_words arguments)
{
    tl_slice prefix = tl_settings_prefix(tl_client_settings(draft->client));
    for (size_t i = 0; i < keys.count; i++)
        tl_key_list_add_named(&draft->script_keys, prefix, tl_word_at(keys, i));
    tl_pack_array(&draft->script_arguments, arguments.count);
    for (size_t i = 0; i < arguments.count; i++)
        tl_pack_bytes(&draft->script_arguments, tl_word_at(arguments, i));
}

tallis_status tl_draft_add_operands(tl_draft *draft, tallis_words keys, tallis_words arguments,
                                    tallis_error *error)
{
    tallis_status status = count_words(draft, keys, error);
    if (status == TALLIS_OK)
        status = count_words(draft, arguments, error);
    if (status != TALLIS_OK)
        return status;

    draft->commands++;
    draft->runs_script = true;
    draft->words++;
    tl_resp_int(&draft->body, (int64_t)keys.count);
    for (size_t i = 0; i < keys.count; i++)
        add_word(draft, tl_word_at(keys, i), TL_WORD_KEY);
    for (size_t i = 0; i < arguments.count; i++)
        add_word(draft, tl_word_at(arguments, i), TL_WORD_PLAIN);
    if (draft->options.once)
        pack_operands(draft, keys, arguments);
    return TALLIS_OK;
}

tallis_status tl_draft_finish(tl_draft *draft, tallis_error *error)
{
    if (!draft->has_key)
        tl_key_named(&draft->key, draft->client,
                     tl_text(draft->options.route ? draft->options.route : ""));
    if (draft->body.failed || draft->key.failed || draft->other_keys.packed.failed ||
        draft->scratch.failed || draft->script_keys.packed.failed || draft->script_arguments.failed)
        return tl_fail_memory(error);
    return TALLIS_OK;
}
