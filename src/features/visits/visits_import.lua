-- Writes one part of a span and moves its branch's cursor, if the branch is as the importer thinks.
--
-- A group is {created_us, number of keys, change, entries}. Its keys are the site's, its days, its
-- logs, their ends, a scratch key and the entries'. It gives "gone" if the site has been deleted,
-- "moved" if the branch has changed, or {cursor, entries taken, views counted, views expired}.
local batch = require("batch")
local entries = require("visits_entries")
local group = require("group")
local ledger = require("visits_ledger")
local call = group.call

-- In update.apply()'s unit. With the entry that overdraws it, this is a few milliseconds at worst.
local BUDGET = 800

-- A log whose lines have all expired is still remembered while it is likely to be read.
local SHORTEST_MEMORY_MS = 3600000

-- A family may go once every day that it fed has: its lines can then add nothing again.
local function apply_retention(site, logs, ends, family, expiry_ms)
    expiry_ms = math.max(tonumber(expiry_ms), site.now_ms + SHORTEST_MEMORY_MS)
    call("ZADD", ends, "GT", string.format("%.0f", expiry_ms), family)
    entries.keep(site, ends, expiry_ms)
    entries.keep(site, logs, expiry_ms)

    local now_ms = string.format("%.0f", site.now_ms)
    for _, old in ipairs(call("ZRANGEBYSCORE", ends, "-inf", now_ms, "LIMIT", 0, 4)) do
        local count = ledger.count(logs, old)
        call("HDEL", logs, old)
        for i = 1, count do
            call("HDEL", logs, ledger.fields(old, i - 1))
        end
        call("ZREM", ends, old)
    end
end

-- `expected` is the branch's span, or "" for a new branch. `span` is the next one without its
-- cursor, which is `last` if every entry is taken. `marks` is "" if they stay as they are.
local function import(argument, k)
    local site = entries.site(k, argument[1])
    if not site then
        return "gone"
    end
    local logs, ends, list = KEYS[k + 2], KEYS[k + 3], argument[4]
    local family, index, expected, span, last, marks, expiry_ms = unpack(argument[3])
    local span_field, marks_field = ledger.fields(family, index)
    local count = ledger.count(logs, family)
    if expected == "" and count ~= index or (call("HGET", logs, span_field) or "") ~= expected then
        return "moved"
    end

    -- Whatever the server might refuse comes before the views, and is harmless without them.
    call("HSET", logs, family, count)
    if site.now_ms then
        apply_retention(site, logs, ends, family, expiry_ms)
    end
    site.scratch = KEYS[k + 4]
    local taken, counted, expired = entries.apply(site, list, k + 5, BUDGET)

    local cursor = string.format("%.0f", taken < #list and list[taken + 1][1] or last)
    call("HSET", logs, family, math.max(count, index + 1), span_field, span .. cursor)
    if marks ~= "" then
        call("HSET", logs, marks_field, marks)
    end
    return { cursor, taken, counted, expired }
end

local function width(argument)
    return argument[2]
end

return batch.once(group.each(width, import))
