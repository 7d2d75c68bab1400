-- The server's half of a batch. A feature's script ends with `return batch.read(run)` or
-- `return batch.once(run)`. `run` takes an array with one argument for each group and returns an
-- array with one result for each: a number, a string, a boolean, an array or an error table.
local batch = {}

-- Runs a batch that needs no receipt.
function batch.read(run)
    local number = cmsgpack.unpack(ARGV[1])
    return cmsgpack.pack(number, run((cmsgpack.unpack(ARGV[2]))))
end

local function number_in(receipt)
    if not receipt then
        return 0
    end
    local _, number = cmsgpack.unpack_one(receipt)
    return number
end

-- Runs a batch exactly once, and after the batch that came before it.
--
-- The last key is the receipt of the batch's lane: the number and results of the latest batch
-- there. If `after` is not 0, the key before it is the receipt that must have reached that number.
-- Without a receipt to go by, a batch runs only before `last_chance`, which is well before the
-- `expiry` of the receipt that any copy of it has left.
function batch.once(run)
    local number, after, last_chance, expiry = cmsgpack.unpack(ARGV[1])
    local key = KEYS[#KEYS]
    local stored = redis.pcall("MGET", key, after > 0 and KEYS[#KEYS - 1] or key)
    if stored.err then
        return { err = "TALLISUNRUN " .. stored.err .. " (MGET)" }
    end

    local receipt = stored[1]
    local latest = number_in(receipt)
    if latest > number then
        return { err = "TALLISLATE a later batch has run" }
    elseif latest < number then
        if not receipt then
            local now = redis.call("TIME")
            if now[1] * 1000 + now[2] / 1000 >= last_chance then
                return { err = "TALLISLATE the receipt may be gone" }
            end
        end
        if after > 0 and number_in(stored[2]) < after then
            return { err = "TALLISEARLY the batch before this one has not run" }
        end
        receipt = cmsgpack.pack(number, run((cmsgpack.unpack(ARGV[2]))))
    end

    -- A resend writes too, because WAIT covers only the writes of its own connection.
    local written = redis.pcall("SET", key, receipt, "PXAT", expiry)
    if written.err then
        return { err = written.err .. " (SET)" }
    end
    return receipt
end

return batch
