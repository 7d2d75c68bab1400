-- Adding views and visitors to a site.
--
-- An entry is {order, expiry_ms, name, views, image, ids}. A day's has the day's number as its
-- name, false as its views, and one key: its visitors. An hour's has two: its visitors and its
-- day's views.
local call = require("group").call
local update = require("uv_update")
local entries = {}

local DAY_MS = 86400000

-- In update.apply()'s unit.
local ENTRY_WORK = 4

-- The site whose keys start at KEYS[k], or nil if it is not the one created at that time.
function entries.site(k, created_us)
    local stored = call("HMGET", KEYS[k], "created_us", "retention_ms")
    if stored[1] ~= created_us then
        return nil
    end
    local site = { days = KEYS[k + 1], retention_ms = tonumber(stored[2]) }
    if site.retention_ms > 0 then
        site.now_ms = require("clock").now_ms()
    end
    return site
end

-- Makes a key last at least until `expiry_ms`.
function entries.keep(site, key, expiry_ms)
    if site.now_ms + call("PTTL", key) < expiry_ms then
        call("PEXPIREAT", key, string.format("%.0f", expiry_ms))
    end
end

local function list_day(site, day, expiry_ms)
    if call("ZADD", site.days, day, day) == 1 and site.now_ms then
        local long_gone = math.floor((site.now_ms - site.retention_ms) / DAY_MS) - 2
        call("ZREMRANGEBYSCORE", site.days, "-inf", long_gone)
        entries.keep(site, site.days, tonumber(expiry_ms))
    end
end

local function check_views(key, hour)
    local views = call("HGET", key, hour)
    if views and (#views > 18 or not (views == "0" or string.find(views, "^[1-9]%d*$"))) then
        error("ERR the views of " .. hour .. " in " .. key .. " are not a count", 0)
    end
end

-- Does all of an entry that may fail or can be repeated, and gives the work that it took.
local function prepare(site, entry, k)
    local expiry_ms, name, image, ids = entry[2], entry[3], entry[5], entry[6]
    if entry[4] then
        check_views(KEYS[k + 1], name)
    else
        list_day(site, name, expiry_ms)
    end
    if image == "" and ids == "" then
        return 0
    end
    local work = update.apply(KEYS[k], site.scratch, image, ids)
    if site.now_ms then
        call("PEXPIREAT", KEYS[k], expiry_ms)
    end
    return work
end

-- Applies entries, whose keys start at KEYS[k], until `budget` is spent. Views come last, so an
-- error leaves none counted. Gives how many entries it took, and the views counted and expired.
function entries.apply(site, list, k, budget)
    local taken, counted, expired = 0, 0, 0
    local hours, keys = {}, {}
    while taken < #list and budget > 0 do
        taken = taken + 1
        local entry = list[taken]
        local views = entry[4]
        if site.now_ms and tonumber(entry[2]) <= site.now_ms then
            expired = expired + (views or 0)
        else
            budget = budget - ENTRY_WORK - prepare(site, entry, k)
            if views then
                hours[#hours + 1], keys[#keys + 1] = entry, KEYS[k + 1]
            end
        end
        k = k + (views and 2 or 1)
    end

    for i, entry in ipairs(hours) do
        call("HINCRBY", keys[i], entry[3], entry[4])
        counted = counted + entry[4]
        if site.now_ms and keys[i] ~= keys[i - 1] then
            call("PEXPIREAT", keys[i], entry[2])
        end
    end
    return taken, counted, expired
end

return entries
