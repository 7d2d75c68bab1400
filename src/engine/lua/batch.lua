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

-- Decides on a batch whose lane has no receipt, and gives a refusal or nothing.
local function vet(key, last_chance, expiry, may_evict)
    -- `last_chance` is well before the expiry of a receipt that any copy of the batch has left.
    local now = redis.call("TIME")
    if now[1] * 1000 + now[2] / 1000 >= last_chance then
        return { err = "TALLISLATE the receipt may be gone" }
    end

    -- Where receipts can be evicted, this may be a late copy of a batch that has run. It only opens
    -- the lane, and runs if its sender is still there to send it again. Elsewhere the SET does
    -- nothing but show that a receipt can be written. Being out of memory does not prevent that,
    -- once the batch has deleted or extended something.
    local condition = may_evict and "NX" or "XX"
    local opened = redis.pcall("SET", key, cmsgpack.pack(0), "PXAT", expiry, condition)
    if opened and opened.err and (may_evict or not string.find(opened.err, "OOM")) then
        return { err = "TALLISUNRUN " .. opened.err .. " (SET)" }
    end
    return may_evict and { err = "TALLISEARLY the lane was not open" }
end

-- Runs a batch exactly once, and after the batch that came before it.
--
-- The last key is the receipt of the batch's lane: the number and results of the latest batch
-- there. If `after` is not 0, the key before it is the receipt that must have reached that number.
function batch.once(run)
    local number, after, last_chance, expiry, may_evict = cmsgpack.unpack(ARGV[1])
    local key = KEYS[#KEYS]
    local stored = after > 0 and redis.pcall("MGET", key, KEYS[#KEYS - 1])
        or redis.pcall("MGET", key)
    if stored.err then
        return { err = "TALLISUNRUN " .. stored.err .. " (MGET)" }
    end

    local receipt = stored[1]
    local latest = number_in(receipt)
    if latest > number then
        return { err = "TALLISLATE a later batch has run" }
    elseif latest < number then
        local refusal = not receipt and vet(key, last_chance, expiry, may_evict)
        if refusal then
            return refusal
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
