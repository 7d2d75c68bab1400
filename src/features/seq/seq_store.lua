-- Creates and raises sequences. A group's argument holds a value, and whether that replaces a lower
-- one. Its result is whether the key was written, and what it now holds.
local batch = require("batch")
local group = require("group")
local int64 = require("int64")

return batch.once(group.each(1, function(argument, k)
    local key, value, raises = KEYS[k], argument[1], argument[2]
    local before = group.call("GET", key)
    if before and not int64.valid(before) then
        error("value is not an integer or out of range", 0)
    elseif before and not (raises and int64.less(before, value)) then
        return { false, before }
    end
    group.call("SET", key, value, "KEEPTTL")
    return { true, value }
end))
