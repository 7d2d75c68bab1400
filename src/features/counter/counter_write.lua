-- Changes counters. A group's argument is the amount of one plain add, or an array that starts with
-- the form of the write. Amounts are decimal strings, and so is any result too large for a number.
local batch = require("batch")

local EXACT = 2 ^ 53
local pcall_command, keys = redis.pcall, KEYS

-- Gives the new value, or an error table.
local function add(key, amount)
    local value
    if amount == "1" then
        value = pcall_command("INCR", key)
    else
        value = pcall_command("INCRBY", key, amount)
    end
    if type(value) == "table" then
        return { err = value.err .. (amount == "1" and " (INCR)" or " (INCRBY)") }
    elseif value >= EXACT or value <= -EXACT then
        return pcall_command("GET", key)
    end
    return value
end

-- A script builds its functions anew at each call, so the other forms are built only when needed.
local function other_forms()
    return require("counter_forms")(add)
end

return batch.once(function(arguments)
    local write
    for i = 1, #arguments do
        local argument = arguments[i]
        if type(argument) == "string" then
            arguments[i] = add(keys[i], argument)
        else
            write = write or other_forms()
            arguments[i] = write(keys[i], argument)
        end
    end
    return arguments
end)
