-- Takes numbers from sequences. A group's argument holds the sum of its steps, the least that the
-- key may hold, and the steps themselves. Its result is the value before them, as text; or, if
-- nothing was taken, false for a missing key and {value} for one that has fallen.
local batch = require("batch")
local group = require("group")
local int64 = require("int64")

return batch.once(group.each(1, function(argument, k)
    local key, sum, least, steps = KEYS[k], argument[1], argument[2], argument[3]
    local before = group.call("GET", key)
    if not before then
        return false
    elseif not int64.valid(before) then
        error("value is not an integer or out of range", 0)
    elseif int64.less(before, least) then
        return { before }
    end

    local reply = redis.pcall("INCRBY", key, sum)
    if type(reply) == "table" then
        if not string.find(reply.err, "overflow") then
            error(reply.err .. " (INCRBY)", 0)
        end
        -- Each step that fits is still taken. The client works out which from `before`.
        for at = 1, #steps, 4 do
            redis.pcall("INCRBY", key, (struct.unpack("<i4", steps, at)))
        end
    end
    return before
end))
