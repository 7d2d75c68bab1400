-- MGET does not tell a missing key from one of another type. This takes what it gave for the keys
-- after the first `skipped`, and gives each of another type a value that is no limiter. It returns
-- an error table if that fails.
return function(values, skipped)
    local missing, count = { unpack(values) }, 0 -- a copy, so that it never has to grow
    for i = 1, #values do
        if not values[i] then
            missing[count + 1], count = KEYS[i + skipped], count + 1
        end
    end
    local found = count > 0 and redis.pcall("EXISTS", unpack(missing, 1, count)) or 0
    if type(found) == "table" then
        return { err = found.err .. " (EXISTS)" }
    end
    for i = 1, found > 0 and #values or 0 do
        values[i] = values[i] or redis.pcall("EXISTS", KEYS[i + skipped]) > 0 and "?"
    end
end
