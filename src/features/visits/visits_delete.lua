-- Deletes one day of a site or, once it has none, the site. Gives whether it did.
--
-- A group is {day, hours}, with the keys of the site's days, the day's views, its visitors and each
-- hour's; or {false, {}}, with those of the site's days, the site, its logs and their ends.
local batch = require("batch")
local group = require("group")
local call = group.call

local function width(argument)
    return argument[1] and 3 + #argument[2] or 4
end

local function has_just(views, hours)
    for _, hour in ipairs(hours) do
        if not call("HGET", views, hour) then
            return false
        end
    end
    return call("HLEN", views) == #hours
end

local function delete(argument, k)
    local days, day, hours = KEYS[k], argument[1], argument[2]
    -- A write since the keys were listed would leave some behind.
    if day and not has_just(KEYS[k + 1], hours) or not day and call("EXISTS", days) == 1 then
        return false
    end
    call("UNLINK", unpack(KEYS, k + 1, k + width(argument) - 1))
    if day then
        call("ZREM", days, day)
    end
    return true
end

return batch.once(group.each(width, delete))
