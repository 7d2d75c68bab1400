-- Gives a site's zone, retention and time of creation, and the time now. A group is {zone,
-- retention_ms}, which become the site's if it does not exist, and its key is the site's.
local batch = require("batch")
local group = require("group")

local function open(argument, k)
    local key = KEYS[k]
    local time = group.call("TIME")
    local now_us = string.format("%s%06d", time[1], time[2])
    local site = group.call("HMGET", key, "zone", "retention_ms", "created_us")
    if not site[1] then
        site = { argument[1], argument[2], now_us }
        group.call("HSET", key, "zone", site[1], "retention_ms", site[2], "created_us", site[3])
    end
    site[4] = now_us
    return site
end

return batch.read(group.each(1, open))
