-- Integers as decimal strings, since Lua's numbers are exact only up to 2^53.
local int64 = {}

-- Whether a is less than b. Both are as Redis writes them.
function int64.less(a, b)
    local x, y = tonumber(a), tonumber(b)
    if x ~= y or a == b then
        return x < y
    end
    -- They round to the same double, so they have one sign and differ only in their last digits.
    local gap = (tonumber(string.sub(b, -6)) - tonumber(string.sub(a, -6))) % 1000000
    return (gap < 500000) == (x > 0)
end

-- Whether INCRBY would take this text as a key's value.
function int64.valid(text)
    if text == "0" then
        return true
    end
    return #text <= 20
        and string.find(text, "^%-?[1-9]%d*$") ~= nil
        and not int64.less(text, "-9223372036854775808")
        and not int64.less("9223372036854775807", text)
end

return int64
