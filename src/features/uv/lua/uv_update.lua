-- Raising the registers of a HyperLogLog. update.h describes `image` and `ids`.
local call = require("group").call
local update = {}

local ID_SIZE = 9

-- The work of a merge, in PFADDs of one id to a large sparse set.
local MERGE_WORK = 150

-- Gives the work that it did, in the same unit. `scratch` is a key that exists only in here.
function update.apply(key, scratch, image, ids)
    if image ~= "" and call("SET", key, image, "NX") then
        return 0
    elseif image == "" or ids ~= "" then
        call("PFADD", key, cmsgpack.unpack(ids))
        return #ids / ID_SIZE
    end

    -- The expiry covers a user who may not DEL.
    call("SET", scratch, image, "PX", 1000)
    local merged, failure = pcall(call, "PFMERGE", key, scratch)
    call("DEL", scratch)
    if not merged then
        error(failure, 0)
    end
    return MERGE_WORK
end

return update
