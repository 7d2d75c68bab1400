-- Asks the ACL about each command that Tallis needs, and runs none. Returns a line for each feature
-- that lacks any, or false on a server that cannot be asked.
local prefix, own_keys = ARGV[1], ARGV[2]

-- Each call has a valid shape, in which K stands for a key and C for a channel.
local needs = {
    { "every write", "evalsha 0 0", "mget K", "set K 0", "time" },
    { "counter", "get K", "incrby K 0", "pexpire K 0" },
}

local stand_ins = { K = prefix .. own_keys .. "doctor", C = prefix .. own_keys .. "doctor" }

local function allowed(call)
    local words = {}
    for word in call:gmatch("%S+") do
        words[#words + 1] = stand_ins[word] or word
    end
    local known, answer = pcall(redis.acl_check_cmd, unpack(words))
    return known and answer
end

if not pcall(function() redis.acl_check_cmd("ping") end) then
    return false
end
if not (allowed("get K") or allowed("mget K") or allowed("set K 0")) then
    return { "every write needs the keys ~" .. prefix .. own_keys .. "*, with +get +mget +set" }
end

local lines = {}
for _, need in ipairs(needs) do
    local denied = {}
    for i = 2, #need do
        if not allowed(need[i]) then
            denied[#denied + 1] = "+" .. need[i]:match("^%l+")
        end
    end
    if #denied > 0 then
        lines[#lines + 1] = need[1] .. " needs " .. table.concat(denied, " ")
    end
end
return lines
