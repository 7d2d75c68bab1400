-- Reads counters. The client checks that each is an integer.
local batch = require("batch")

-- No integer is longer, so there is no need to send more of some other value.
local LONGEST = 21

return batch.read(function(arguments)
    for i = 1, #arguments do
        local value = redis.pcall("GET", KEYS[i]) or "0"
        if type(value) == "table" then
            arguments[i] = { err = value.err .. " (GET)" }
        else
            arguments[i] = #value > LONGEST and "" or value
        end
    end
    return arguments
end)
