-- Every write to a counter but a lone plain add. src/features/counter/write.c packs the arguments.
local call = require("group").call
local int64 = require("int64")

-- Beyond this, one of a run of small adds may overflow although their sum does not.
local EDGE = 9.2e18

local function read(key)
    local value = call("GET", key)
    if value and not int64.valid(value) then
        error("value is not an integer or out of range", 0)
    end
    return value
end

return function(add)
    -- Gives the last value or, near the ends of the range, an array with the result of each add.
    local function add_all(key, sum, amounts)
        local value = add(key, sum)
        local failed = type(value) == "table"
        if not amounts or (failed and not string.find(value.err, "overflow")) then
            return value
        elseif not failed then
            if math.abs(tonumber(value)) < EDGE then
                return value
            end
            call("DECRBY", key, sum)
        end
        local results = {}
        for i = 1, #amounts / 4 do
            results[i] = add(key, (struct.unpack("<i4", amounts, 4 * i - 3)))
        end
        return results
    end

    -- Each form takes the key and its own arguments. A condition comes as the lowest and highest
    -- values from which the write may go ahead, and its result as {whether it did, value}.
    local forms = {
        add_all,
        function(key, amount, lowest, highest)
            local before = read(key) or "0"
            if int64.less(before, lowest) or int64.less(highest, before) then
                return { false, before }
            end
            local value = add(key, amount)
            return type(value) == "table" and value or { true, value }
        end,
        function(key, value, lowest, highest)
            local before = read(key) or "0"
            if int64.less(before, lowest) or int64.less(highest, before) then
                return { false, before }
            end
            call("SET", key, value, "KEEPTTL")
            return { true, before }
        end,
    }

    local function write(key, argument)
        local form, ttl = forms[argument[1]], argument[2]
        -- This check also shows, before anything is written, that the ACL allows PEXPIRE.
        local is_new = ttl and call("EXISTS", key) == 0 and call("PEXPIRE", key, ttl)
        local result = form(key, argument[3], argument[4], argument[5])
        if is_new then
            call("PEXPIRE", key, ttl)
        end
        return result
    end

    return function(key, argument)
        local ok, result = pcall(write, key, argument)
        return (ok or type(result) == "table") and result or { err = result }
    end
end
