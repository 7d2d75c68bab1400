#include "features/command/command.h"

#include "base/number.h"

enum {
    NAME_SIZE = 64
};

/* In every list here, each name has a space on both sides. */
static const struct {
    const char *reason;
    const char *names;
} refused[] = {
    {"it would turn the shared connection into a subscriber; use tallis_pubsub_subscribe()",
     " subscribe psubscribe ssubscribe unsubscribe punsubscribe sunsubscribe "},
    {"it blocks, and would hold up every call on the shared connection",
     " blpop brpop brpoplpush blmove blmpop bzpopmin bzpopmax bzmpop wait waitaof migrate debug "},
    {"other calls share the connection; use tallis_transaction_run()", " multi exec discard "},
    {"other calls share the connection; check and write in one script instead", " watch unwatch "},
    {"it would change the shared connection; the URL chooses the database and the user",
     " select auth hello reset asking readonly readwrite "},
    {"it would end or take over the shared connection",
     " quit shutdown monitor sync psync replconf post host: "},
};

static const char harmless_client_commands[] =
    " getname getredir help id info list trackinginfo unblock unpause ";

static const char reads[] =
    " get mget getrange strlen substr lcs exists touch type dump digest object memory ttl pttl"
    " expiretime pexpiretime hget hmget hgetall hexists hkeys hlen hrandfield hscan hstrlen hvals"
    " httl hpttl hexpiretime hpexpiretime lindex llen lpos lrange sort_ro"
    " scard sdiff sinter sintercard sismember smembers smismember srandmember sscan sunion"
    " zcard zcount zdiff zinter zintercard zlexcount zmscore zrandmember zrange zrangebylex"
    " zrangebyscore zrank zrevrange zrevrangebylex zrevrangebyscore zrevrank zscan zscore zunion"
    " xinfo xlen xpending xrange xread xrevrange bitcount bitfield_ro bitpos getbit pfcount"
    " geodist geohash geopos georadius_ro georadiusbymember_ro geosearch"
    " dbsize echo info keys lastsave ping pubsub randomkey role scan time ";

static const char keyless_writes[] = " flushall flushdb swapdb ";

typedef enum layout {
    NO_KEYS,
    ONE_KEY,
    TWO_KEYS,
    ALL_KEYS,
    PAIRS,
    AFTER_VERB,
    ALL_AFTER_VERB,
    COUNTED,
    STORED_AND_COUNTED,
    SCRIPT,
    STREAMS,
    SORT,
    RADIUS,
    RADIUS_BY_MEMBER,
    LAYOUTS
} layout;

static const char *const names[LAYOUTS] = {
    [ONE_KEY] =
        (" get set append decr decrby getdel getex getrange getset incr incrby incrbyfloat psetex"
         " setex setnx setrange strlen substr"
         " hget hset hdel hexists hgetall hincrby hincrbyfloat hkeys hlen hmget hmset hrandfield"
         " hscan hsetnx hstrlen hvals hexpire hexpireat hexpiretime hgetdel hgetex hpersist"
         " hpexpire hpexpireat hpexpiretime hpttl hsetex httl"
         " expire expireat expiretime persist pexpire pexpireat pexpiretime pttl ttl type dump move"
         " restore restore-asking delex delifeq digest"
         " lindex linsert llen lpop lpos lpush lpushx lrange lrem lset ltrim rpop rpush rpushx"
         " sadd scard sismember smembers smismember spop srandmember srem sscan"
         " zadd zcard zcount zincrby zlexcount zmscore zpopmax zpopmin zrandmember zrange"
         " zrangebylex zrangebyscore zrank zrem zremrangebylex zremrangebyrank zremrangebyscore"
         " zrevrange zrevrangebylex zrevrangebyscore zrevrank zscan zscore"
         " xack xackdel xadd xautoclaim xclaim xdel xdelex xlen xpending xrange xrevrange xsetid"
         " xtrim bitcount bitfield bitfield_ro bitpos getbit setbit pfadd"
         " geoadd geodist geohash geopos georadius_ro georadiusbymember_ro geosearch"
         " publish spublish "),
    [TWO_KEYS] = " copy rename renamenx lmove rpoplpush smove geosearchstore zrangestore lcs ",
    [ALL_KEYS] = (" del exists mget touch unlink pfcount pfmerge sdiff sdiffstore sinter"
                  " sinterstore sunion sunionstore "),
    [PAIRS] = " mset msetnx ",
    [AFTER_VERB] = " object xgroup xinfo memory pfdebug ",
    [ALL_AFTER_VERB] = " bitop ",
    [COUNTED] = " lmpop sintercard zdiff zinter zintercard zmpop zunion ",
    [STORED_AND_COUNTED] = " zdiffstore zinterstore zunionstore ",
    [SCRIPT] = " eval eval_ro evalsha evalsha_ro fcall fcall_ro ",
    [STREAMS] = " xread xreadgroup ",
    [SORT] = " sort sort_ro ",
    [RADIUS] = " georadius ",
    [RADIUS_BY_MEMBER] = " georadiusbymember ",
    [NO_KEYS] = (" acl bgrewriteaof bgsave client cluster command commandlog config dbsize echo"
                 " failover flushall flushdb function info keys lastsave latency lolwut module"
                 " pfselftest ping pubsub randomkey replicaof role save scan script slaveof slowlog"
                 " swapdb time "),
};

/* The server compares keywords in any case, and only as far as a NUL. */
static tl_slice keyword_at(tallis_words command, size_t index)
{
    tl_slice word = tl_word_at(command, index);
    return tl_slice_cut(&word, '\0');
}

/* Writes the word as the lists have it, or as none has it if it could be no name. */
static const char *spell(tl_slice word, char spelling[NAME_SIZE])
{
    if (word.size + sizeof "  " > NAME_SIZE || tl_slice_has(word, " "))
        return "?";
    char *at = spelling;
    *at++ = ' ';
    for (size_t i = 0; i < word.size; i++) {
        char letter = word.data[i];
        *at++ = (char)(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
    }
    memcpy(at, " ", sizeof " ");
    return spelling;
}

static bool is_among(tallis_words command, size_t index, const char *list)
{
    return strstr(list, spell(keyword_at(command, index), (char[NAME_SIZE]){0})) != NULL;
}

static tallis_status refuse(tallis_words command, size_t words, const char *reason,
                            tallis_error *error)
{
    tl_slice verb = words > 1 ? keyword_at(command, 1) : tl_text("");
    return tl_fail(error, TALLIS_INVALID, "%.*s%s%.*s is refused: %s",
                   TL_SHOW_NAME(keyword_at(command, 0)), verb.size > 0 ? " " : "",
                   TL_SHOW_NAME(verb), reason);
}

/* A count that makes no sense gives no keys, and the server then says what is wrong. */
static tl_key_range counted_keys(tallis_words command, size_t count_at)
{
    int64_t count = 0;
    if (!tl_int_parse(tl_word_at(command, count_at), &count) || count < 0 ||
        (uint64_t)count > command.count)
        count = 0;
    return (tl_key_range){count_at + 1, count_at + 1 + (size_t)count, 1};
}

static tallis_status find_streams(tallis_words command, tl_entry *entry, tallis_error *error)
{
    size_t at = 1;
    for (; at < command.count && !is_among(command, at, " streams "); at++) {
        if (is_among(command, at, " block "))
            return refuse(command, 1, "with BLOCK it would hold up the shared connection", error);
        if (is_among(command, at, " group "))
            at += 2;
    }
    if (at++ < command.count)
        entry->keys = (tl_key_range){at, at + (command.count - at) / 2, 1};
    return TALLIS_OK;
}

static tl_entry entry_of(layout shape, tallis_words command)
{
    const tl_entry entries[LAYOUTS] = {
        [ONE_KEY] = {.leading_key = true},
        [TWO_KEYS] = {.keys = {1, 3, 1}},
        [ALL_KEYS] = {.keys = {1, SIZE_MAX, 1}},
        [PAIRS] = {.keys = {1, SIZE_MAX, 2}},
        [AFTER_VERB] = {.keys = {2, 3, 1}},
        [ALL_AFTER_VERB] = {.keys = {2, SIZE_MAX, 1}},
        [STORED_AND_COUNTED] = {.leading_key = true},
        [SCRIPT] = {.runs_script = true},
        [SORT] = {.leading_key = true, .clauses = TL_SORT_CLAUSES, .clauses_from = 2},
        [RADIUS] = {.leading_key = true, .clauses = TL_GEO_CLAUSES, .clauses_from = 6},
        [RADIUS_BY_MEMBER] = {.leading_key = true, .clauses = TL_GEO_CLAUSES, .clauses_from = 5},
    };
    tl_entry entry = entries[shape];
    entry.known = true;
    if (shape == COUNTED || shape == STORED_AND_COUNTED || shape == SCRIPT)
        entry.keys = counted_keys(command, shape == COUNTED ? 1 : 2);
    return entry;
}

static tallis_status check_verb(const char *name, tallis_words command, tallis_error *error)
{
    if ((strcmp(name, " client ") == 0 && !is_among(command, 1, harmless_client_commands)) ||
        (strcmp(name, " script ") == 0 && is_among(command, 1, " debug ")) ||
        (strcmp(name, " cluster ") == 0 && is_among(command, 1, " syncslots ")))
        return refuse(command, 2, "it could change, pause or end the shared connection", error);
    return TALLIS_OK;
}

tallis_status tl_catalogue_find(tallis_words command, tl_entry *entry, tallis_error *error)
{
    char spelling[NAME_SIZE];
    const char *name = spell(keyword_at(command, 0), spelling);
    *entry = (tl_entry){0};
    for (layout shape = NO_KEYS; shape < LAYOUTS; shape++) {
        if (!strstr(names[shape], name))
            continue;
        *entry = entry_of(shape, command);
        entry->publishes = strstr(" publish spublish ", name) != NULL;
        if (strstr(reads, name))
            entry->effect = TL_ONLY_READS;
        else if (shape == NO_KEYS && !strstr(keyless_writes, name))
            entry->effect = TL_CHANGES_NO_DATA;
        return shape == STREAMS ? find_streams(command, entry, error)
                                : check_verb(name, command, error);
    }
    for (size_t i = 0; i < TL_COUNT(refused); i++) {
        if (strstr(refused[i].names, name))
            return refuse(command, 1, refused[i].reason, error);
    }
    return TALLIS_OK;
}

/* `clauses_from` passes over a clause's value, which may itself look like a keyword. */
static tl_word_role role_in_clause(tl_entry *entry, tallis_words command, size_t index)
{
    if (entry->clauses == TL_NO_CLAUSES || index <= entry->clauses_from)
        return TL_WORD_PLAIN;
    bool is_pattern = entry->clauses == TL_SORT_CLAUSES && is_among(command, index - 1, " by get ");
    if (!is_pattern && !is_among(command, index - 1, " store storedist "))
        return TL_WORD_PLAIN;
    entry->clauses_from = index + 1;
    if (!is_pattern)
        return TL_WORD_KEY;
    return tl_slice_has(tl_word_at(command, index), "*") ? TL_WORD_KEY_PATTERN : TL_WORD_PLAIN;
}

tl_word_role tl_entry_role(tl_entry *entry, tallis_words command, size_t index)
{
    const tl_key_range *keys = &entry->keys;
    if ((entry->leading_key && index == 1) ||
        (index >= keys->first && index < keys->end && (index - keys->first) % keys->step == 0))
        return TL_WORD_KEY;
    return role_in_clause(entry, command, index);
}
