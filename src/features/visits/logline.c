#include "features/visits/logline.h"

#include "features/uv/cell.h"

enum {
    CLIENT_MAX = 255
};

/* What IPv4 and IPv6 addresses and host names are made of. */
static inline bool is_client_byte(char byte)
{
    static const char kinds[256 + 1] = "................................"
                                       ".....+.......++.+++++++++++....."
                                       ".+++++++++++++++++++++++++++.+.+"
                                       ".++++++++++++++++++++++++++.....";
    return kinds[(unsigned char)byte] == '+';
}

/* The top bit of the first byte, from the low end, that is neither a digit nor a dot. */
static inline uint64_t past_ipv4(uint64_t word)
{
    uint64_t digit = word ^ TL_EACH_BYTE('0');
    uint64_t dot = word ^ TL_EACH_BYTE('.');
    return (word | ((digit + TL_EACH_BYTE(0x80 - 10)) & (dot + TL_EACH_BYTE(0x80 - 1)))) &
           TL_EACH_BYTE(0x80);
}

static inline size_t client_length(tl_slice text)
{
    /* A loop over an IPv4 address would end at a mispredicted branch in most lines. */
    size_t length = 0;
    if (text.size >= 16 && past_ipv4(tl_load_le64(text.data)) == 0) {
        uint64_t second = past_ipv4(tl_load_le64(text.data + 8)) | UINT64_C(1) << 63;
        length = 8 + (size_t)__builtin_ctzll(second) / 8;
    }
    while (length < text.size && is_client_byte(text.data[length]))
        length++;
    return length;
}

/* Reads a time and its closing bracket, which start `at` bytes into the line. */
static inline bool read_time(tl_log_clock *clock, tl_slice line, size_t at, int64_t *time_s)
{
    return line.size > at + TL_LOG_TIME_SIZE && line.data[at + TL_LOG_TIME_SIZE] == ']' &&
           tl_log_time_parse(clock, line.data + at, time_s);
}

static tl_slice take_word(tl_slice *text)
{
    while (tl_slice_skip(text, " "))
        continue;
    return tl_slice_cut(text, ' ');
}

static bool has_port(tl_slice word)
{
    const char *colon = memchr(word.data, ':', word.size);
    return colon && colon > word.data && colon == memrchr(word.data, ':', word.size) &&
           colon + 1 < word.data + word.size;
}

/* Picks the client from the words before the time, which end with CLIENT IDENT USER. The user may
 * have spaces. Before the client there may be a virtual host or a syslog header, and in its place a
 * list of addresses from X-Forwarded-For. The ident is nearly always "-", so it is the landmark. */
static tl_slice find_client(tl_slice words)
{
    tl_slice leading[2] = {{"", 0}, {"", 0}};
    tl_slice candidate = {"", 0};
    bool in_list = false;
    size_t count = 0;
    for (tl_slice word = take_word(&words); word.size > 0; word = take_word(&words), count++) {
        if (count > 0 && words.size > 0 && tl_slice_is(word, "-"))
            return tl_slice_cut(&candidate, ',');
        if (!in_list)
            candidate = word;
        in_list = word.data[word.size - 1] == ',';
        if (count < TL_COUNT(leading))
            leading[count] = word;
    }
    if (count < 3)
        return (tl_slice){"", 0};
    return tl_slice_cut(&leading[count > 3 && has_port(leading[0])], ',');
}

static bool parse_any(tl_log_clock *clock, tl_slice line, tl_logline *out)
{
    /* A user name may have brackets, but not the colons of a time. */
    const char *end = line.data + line.size;
    for (const char *at = line.data; (at = memmem(at, (size_t)(end - at), " [", 2)); at++) {
        size_t words = (size_t)(at - line.data);
        if (read_time(clock, line, words + 2, &out->time_s)) {
            out->client = find_client((tl_slice){line.data, words});
            return out->client.size > 0 && client_length(out->client) == out->client.size;
        }
    }
    return false;
}

bool tl_logline_parse(tl_log_clock *clock, tl_slice line, tl_logline *out)
{
    static const char anonymous[] = " - - [";
    const size_t gap = sizeof anonymous - 1;
    size_t length = client_length(line);
    out->client = (tl_slice){line.data, length};
    bool usual = length > 0 && line.size > length + gap &&
                 memcmp(line.data + length, anonymous, gap) == 0 &&
                 read_time(clock, line, length + gap, &out->time_s);
    return (usual || parse_any(clock, line, out)) && out->client.size <= CLIENT_MAX;
}
