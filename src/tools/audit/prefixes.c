#include <stdlib.h>

#include "base/bytes.h"
#include "tools/audit/prefixes.h"

#define SEPARATORS ":/|"

#define MINUTE_MS INT64_C(60000)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)

enum {
    SEGMENT_MAX = 64,  /* bytes, with its separator */
    WILDCARD_MAX = 256 /* the longest segment that a pattern's `*` stands for */
};

/* Shorter runs of hexadecimal digits, such as "db1" and "e2e", are more often words. */
enum {
    HEX_ID_LEAST = 8
};

static bool is_among(char byte, const char *set)
{
    return byte != '\0' && strchr(set, byte) != NULL;
}

static bool is_id(tl_slice word)
{
    size_t digits = 0;
    size_t letters = 0;
    for (size_t i = 0; i < word.size; i++) {
        char byte = word.data[i];
        if (byte >= '0' && byte <= '9')
            digits++;
        else if (is_among(byte, "abcdefABCDEF"))
            letters++;
        else if (!is_among(byte, "-.{}"))
            return false;
    }
    return digits > 0 && (letters == 0 || word.size >= HEX_ID_LEAST);
}

/* The position past the first separator within `most` bytes from `start`, or 0. */
static size_t find_separator(tl_slice name, size_t start, size_t most, const char *separators)
{
    for (size_t i = start; i < TL_MIN(name.size, start + most); i++) {
        if (is_among(name.data[i], separators))
            return i + 1;
    }
    return 0;
}

/* The size of the ":1:" that Django puts before each name, or 0. The number is a version. */
static size_t django_version_size(tl_slice name)
{
    size_t end =
        name.size > 0 && name.data[0] == ':' ? find_separator(name, 1, SEGMENT_MAX - 1, ":") : 0;
    return end > 0 && is_id((tl_slice){name.data + 1, end - 2}) ? end : 0;
}

/* The end of the segment that starts at `start`, past its separator. 0 if there is no such segment,
 * or if it looks like the id of one thing, such as a number or a UUID. A name such as "sess_4f1a"
 * has a prefix too, but "rate_limit:7" has only "rate_limit:". */
static size_t segment_end(tl_slice name, size_t start)
{
    size_t version_size = django_version_size(name);
    if (start < version_size)
        return version_size;
    size_t end = find_separator(name, start, SEGMENT_MAX, SEPARATORS);
    if (end == 0 && start == version_size)
        end = find_separator(name, start, SEGMENT_MAX, "_-.#");
    return end > 0 && !is_id((tl_slice){name.data + start, end - start - 1}) ? end : 0;
}

/* What follows the segment that starts at `start`: its separator and the next segment, such as
 * ":feed" in "user:42:feed". It is empty if there is no next segment, or if that is an id. */
static tl_slice tail_after(tl_slice name, size_t start)
{
    size_t from = find_separator(name, start, WILDCARD_MAX, SEPARATORS);
    if (from == 0)
        return (tl_slice){0};
    size_t end = find_separator(name, from, SEGMENT_MAX, SEPARATORS);
    tl_slice word = {name.data + from, (end > 0 ? end - 1 : name.size) - from};
    if (word.size == 0 || word.size >= SEGMENT_MAX || is_id(word))
        return (tl_slice){0};
    return (tl_slice){word.data - 1, word.size + (end > 0 ? 2 : 1)};
}

enum {
    TOP_MAX = 2048, /* prefixes of one segment */
    DEEP_MAX = 4096,
    CHILDREN_MAX = 64,
    DEPTH_MAX = 4,
    TEXT_MAX = DEPTH_MAX * SEGMENT_MAX + 2,
    PATTERNS_MAX = 2048,
    PATTERNS_PER_PREFIX = 64,
    NODES_MAX = 1 + TOP_MAX + DEEP_MAX + PATTERNS_MAX,
    BUCKETS = 16384,

    /* A prefix within another gets a row only with this many keys, and if it has too many siblings
     * to be a category, only with this percentage of their keys or bytes. */
    DEEP_KEYS_LEAST = 10,
    CROWDED_PERCENT_LEAST = 5
};

typedef struct node node;
struct node {
    tallis_audit_row tally;
    tallis_audit_row own; /* less what rows within it have */
    node *parent;
    size_t children; /* not counting patterns */
    size_t patterns;

    /* Sets of the children of a prefix, each of which is one bit. A pattern counts keys that its
     * parent's children count too, so it gets no row if it overlaps with one that may. */
    uint64_t bit;       /* of this child; of a pattern, those that it overlaps with */
    uint64_t deserving; /* its children that deserve a row */

    bool chosen;
    double share;
    char text[TEXT_MAX];
};

typedef struct large_key {
    tallis_audit_key key;
    char text[TALLIS_AUDIT_NAME_MAX];
} large_key;

struct tl_prefixes {
    size_t count; /* besides the root, which comes first */
    size_t patterns;
    uint16_t buckets[BUCKETS];
    node *ranking[NODES_MAX];
    node nodes[NODES_MAX];

    size_t largest_max;
    size_t largest_count;
    size_t least; /* the index of the smallest among them */
    large_key largest[];
};

tl_prefixes *tl_prefixes_new(size_t top_keys)
{
    tl_prefixes *tree = calloc(1, sizeof *tree + top_keys * sizeof(large_key));
    if (tree)
        tree->largest_max = top_keys;
    return tree;
}

void tl_prefixes_free(tl_prefixes *tree)
{
    free(tree);
}

void tl_prefixes_clear(tl_prefixes *tree)
{
    memset(tree->nodes, 0, (tree->count + 1) * sizeof(node));
    memset(tree->buckets, 0, sizeof tree->buckets);
    tree->count = tree->patterns = tree->largest_count = 0;
}

static bool has_room(const tl_prefixes *tree, const node *parent, bool is_pattern)
{
    if (is_pattern)
        return parent->patterns < PATTERNS_PER_PREFIX && tree->patterns < PATTERNS_MAX;
    if (!parent->parent)
        return parent->children < TOP_MAX;
    return parent->children < CHILDREN_MAX &&
           tree->count - tree->patterns - tree->nodes[0].children < DEEP_MAX;
}

/* Finds or adds a longer prefix, or a pattern, within `parent`. NULL if there is no room. */
static node *child_of(tl_prefixes *tree, node *parent, tl_slice text, bool is_pattern)
{
    size_t at = tl_slice_hash(text) % BUCKETS;
    for (; tree->buckets[at] != 0; at = (at + 1) % BUCKETS) {
        node *found = &tree->nodes[tree->buckets[at]];
        if (found->parent == parent && found->tally.is_pattern == is_pattern &&
            tl_slice_equal(text, (tl_slice){found->text, found->tally.prefix.size}))
            return found;
    }
    if (!has_room(tree, parent, is_pattern))
        return NULL;
    tree->buckets[at] = (uint16_t)++tree->count;
    node *added = &tree->nodes[tree->count];
    memcpy(added->text, text.data, text.size);
    added->tally.prefix = (tallis_bytes){added->text, text.size};
    added->tally.is_pattern = is_pattern;
    added->parent = parent;
    if (is_pattern) {
        parent->patterns++;
        tree->patterns++;
    } else {
        added->bit = UINT64_C(1) << parent->children++ % CHILDREN_MAX;
    }
    return added;
}

/* The pattern within `parent` that the name fits, or NULL. */
static node *pattern_of(tl_prefixes *tree, node *parent, tl_slice name)
{
    size_t start = parent->tally.prefix.size;
    tl_slice tail = tail_after(name, start);
    if (tail.size == 0)
        return NULL;
    char text[TEXT_MAX];
    memcpy(text, name.data, start);
    text[start] = '*';
    memcpy(text + start + 1, tail.data, tail.size);
    return child_of(tree, parent, (tl_slice){text, start + 1 + tail.size}, true);
}

static void count_in(tallis_audit_row *tally, int64_t ttl_ms, size_t bucket, uint64_t bytes)
{
    tally->keys++;
    tally->bytes += bytes;
    tally->keys_without_ttl += ttl_ms < 0;
    tally->bytes_without_ttl += ttl_ms < 0 ? bytes : 0;
    tally->time_left[bucket] += ttl_ms >= 0;
}

/* Keys come in a random order, so few displace another. */
static void keep_if_large(tl_prefixes *tree, tl_slice name, int64_t ttl_ms, uint64_t bytes)
{
    bool is_full = tree->largest_count == tree->largest_max;
    if (bytes <= (is_full ? tree->largest[tree->least].key.bytes : 0))
        return;
    large_key *kept = &tree->largest[is_full ? tree->least : tree->largest_count++];
    size_t size = TL_MIN(name.size, sizeof kept->text);
    memcpy(kept->text, name.data, size);
    kept->key = (tallis_audit_key){.name = {kept->text, size},
                                   .truncated = size < name.size,
                                   .bytes = bytes,
                                   .ttl_ms = ttl_ms};
    tree->least = 0;
    for (size_t i = 1; i < tree->largest_count; i++) {
        if (tree->largest[i].key.bytes < tree->largest[tree->least].key.bytes)
            tree->least = i;
    }
}

int64_t tallis_audit_bucket_limit_ms(size_t bucket)
{
    static const int64_t limits[TALLIS_AUDIT_BUCKETS - 1] = {MINUTE_MS, HOUR_MS, DAY_MS, 7 * DAY_MS,
                                                             30 * DAY_MS};
    return bucket < TL_COUNT(limits) ? limits[bucket] : INT64_MAX;
}

void tl_prefixes_add(tl_prefixes *tree, tl_slice name, int64_t ttl_ms, uint64_t bytes)
{
    size_t bucket = 0;
    while (ttl_ms > tallis_audit_bucket_limit_ms(bucket))
        bucket++;
    keep_if_large(tree, name, ttl_ms, bytes);
    node *at = tree->nodes;
    count_in(&at->tally, ttl_ms, bucket, bytes);
    for (size_t depth = 0; at && depth < DEPTH_MAX; depth++) {
        size_t end = segment_end(name, at->tally.prefix.size);
        node *child = end > 0 ? child_of(tree, at, (tl_slice){name.data, end}, false) : NULL;

        /* At the start of a name, only an id is taken for a wildcard. */
        node *pattern = depth > 0 || end == 0 ? pattern_of(tree, at, name) : NULL;
        if (pattern) {
            count_in(&pattern->tally, ttl_ms, bucket, bytes);
            pattern->bit |= child ? child->bit : 0;
        }
        if (child)
            count_in(&child->tally, ttl_ms, bucket, bytes);
        at = child;
    }
}

static double share_of(const node *inner, const node *whole)
{
    return TL_MAX((double)inner->tally.keys / (double)whole->tally.keys,
                  (double)inner->tally.bytes / (double)TL_MAX(whole->tally.bytes, 1U));
}

static int compare_prefixes(tallis_bytes a, tallis_bytes b)
{
    int order = memcmp(a.data, b.data, TL_MIN(a.size, b.size));
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

/* A prefix comes before those within it. */
static int by_share(const void *left, const void *right)
{
    const node *a = *(node *const *)left;
    const node *b = *(node *const *)right;
    int order = (a->share < b->share) - (a->share > b->share);
    return order != 0 ? order : compare_prefixes(a->tally.prefix, b->tally.prefix);
}

static int by_bytes(const void *left, const void *right)
{
    const tallis_audit_row *a = left;
    const tallis_audit_row *b = right;
    int order = (a->bytes < b->bytes) - (a->bytes > b->bytes);
    order = order != 0 ? order : (a->keys < b->keys) - (a->keys > b->keys);
    return order != 0 ? order : compare_prefixes(a->prefix, b->prefix);
}

static int by_key_bytes(const void *left, const void *right)
{
    const tallis_audit_key *a = left;
    const tallis_audit_key *b = right;
    int order = (a->bytes < b->bytes) - (a->bytes > b->bytes);
    return order != 0 ? order : compare_prefixes(a->name, b->name);
}

/* A pattern that has all the keys of its prefix would tell nothing apart. */
static bool deserves_row(const node *candidate)
{
    const node *parent = candidate->parent;
    if (candidate->tally.is_pattern)
        return candidate->tally.keys >= DEEP_KEYS_LEAST && !(candidate->bit & parent->deserving) &&
               (!parent->parent || candidate->tally.keys < parent->tally.keys);
    if (!parent->parent)
        return true;
    return candidate->tally.keys >= DEEP_KEYS_LEAST &&
           (parent->children < CHILDREN_MAX ||
            100 * share_of(candidate, parent) >= CROWDED_PERCENT_LEAST);
}

static void subtract(tallis_audit_row *from, const tallis_audit_row *inner)
{
    from->keys -= inner->keys;
    from->bytes -= inner->bytes;
    from->keys_without_ttl -= inner->keys_without_ttl;
    from->bytes_without_ttl -= inner->bytes_without_ttl;
    for (size_t i = 0; i < TALLIS_AUDIT_BUCKETS; i++)
        from->time_left[i] -= inner->time_left[i];
}

static void choose(tl_prefixes *tree, size_t most)
{
    node *root = tree->nodes;
    root->tally.prefix = (tallis_bytes){root->text, 0};
    root->own = root->tally;
    root->chosen = true;
    for (size_t i = 0; i < tree->count; i++) {
        node *candidate = tree->ranking[i] = &tree->nodes[i + 1];
        candidate->share = share_of(candidate, root);
        if (!candidate->tally.is_pattern && deserves_row(candidate))
            candidate->parent->deserving |= candidate->bit;
    }
    qsort(tree->ranking, tree->count, sizeof(node *), by_share);

    size_t rows = 0;
    for (size_t i = 0; i < tree->count; i++) {
        node *candidate = tree->ranking[i];
        node *parent = candidate->parent;
        bool replaces_parent = parent != root && parent->own.keys == candidate->tally.keys;
        if (!parent->chosen || !deserves_row(candidate) || (rows == most && !replaces_parent))
            continue;
        candidate->chosen = true;
        candidate->own = candidate->tally;
        subtract(&parent->own, &candidate->tally);
        rows += !replaces_parent;
    }
}

tallis_audit *tl_prefixes_report(tl_prefixes *tree, size_t most)
{
    choose(tree, most);
    size_t row_size = sizeof(tallis_audit_row) + sizeof tree->nodes[0].text;
    size_t key_size = sizeof(tallis_audit_key) + TALLIS_AUDIT_NAME_MAX;
    tallis_audit *audit =
        calloc(1, sizeof *audit + (most + 1) * row_size + tree->largest_count * key_size);
    if (!audit)
        return NULL;
    tallis_audit_row *rows = (tallis_audit_row *)(audit + 1);
    tallis_audit_key *keys = (tallis_audit_key *)(rows + most + 1);
    char *text = (char *)(keys + tree->largest_count);
    for (size_t i = 0; i < tree->largest_count; i++) {
        keys[i] = tree->largest[i].key;
        keys[i].name.data = text;
        text = mempcpy(text, tree->largest[i].text, keys[i].name.size);
    }
    qsort(keys, tree->largest_count, sizeof *keys, by_key_bytes);
    audit->top_keys = keys;
    audit->top_key_count = tree->largest_count;
    audit->rows = rows;
    audit->total = tree->nodes[0].tally;
    audit->total.prefix.data = "";
    for (size_t i = 0; i <= tree->count; i++) {
        const node *from = &tree->nodes[i];
        if (from->own.keys == 0)
            continue;
        rows[audit->row_count] = from->own;
        rows[audit->row_count++].prefix.data = text;
        text = mempcpy(text, from->text, from->own.prefix.size);
    }
    qsort(rows, audit->row_count, sizeof *rows, by_bytes);
    return audit;
}
