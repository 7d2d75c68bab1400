-- Reading what an event counter stores. A group's keys are the first few of these, in this order:
-- the counter, its queue, its state, its log and its rejections. docs/events.md has their formats.
local call = require("group").call

local store = { REJECTIONS_MAX = 1000, LIFE_SECONDS = "2592000" }

-- The counter's value, as a decimal string. The exact check is built only when it is needed.
function store.value(key)
    local value = call("GET", key) or "0"
    local is_short = #value < 19 and string.find(value, "^%-?[1-9]%d*$")
    if not is_short and value ~= "0" and not require("int64").valid(value) then
        error("value is not an integer or out of range", 0)
    end
    return value
end

local NO_STATE = "0 0-0 0 0 0 0-0"

local function refuse_state()
    error("WRONGTYPE its state key holds something else", 0)
end

-- The queue has `surplus` more events than entries, and none before `first` or after `cursor` has
-- been taken from it. The log holds `logged` events.
function store.state(key)
    local surplus, cursor, applied, rejected, logged, first = string.match(
        call("GET", key) or NO_STATE, "^(%d+) (%d+%-%d+) (%d+) (%d+) (%d+) (%d+%-%d+)")
    if not surplus then
        refuse_state()
    end
    return {
        surplus = tonumber(surplus),
        cursor = cursor,
        applied = tonumber(applied),
        rejected = tonumber(rejected),
        logged = tonumber(logged),
        first = first,
    }
end

-- Only the surplus, which is all that a producer changes, and the rest of the state as it stands.
function store.surplus(key)
    local surplus, rest = string.match(call("GET", key) or NO_STATE, "^(%d+) (.*)")
    if not surplus then
        refuse_state()
    end
    return tonumber(surplus), rest
end

-- The state lasts for 30 days, or for as long as the backlog cannot be counted without it.
local function write(key, surplus, text)
    if surplus > 0 then
        call("SET", key, text)
    else
        call("SET", key, text, "EX", store.LIFE_SECONDS)
    end
end

function store.save_surplus(key, surplus, rest)
    write(key, surplus, string.format("%d ", surplus) .. rest)
end

function store.save(key, state)
    write(key, state.surplus, string.format("%d %s %d %d %d %s",
        state.surplus, state.cursor, state.applied, state.rejected, state.logged, state.first))
end

-- The two numbers of the stream id with which `text` starts.
function store.id(text)
    local time, sequence = string.match(text, "^(%d+)%-(%d+)")
    return tonumber(time), tonumber(sequence)
end

function store.precedes(a, b)
    local a_time, a_sequence = store.id(a)
    local b_time, b_sequence = store.id(b)
    return a_time < b_time or (a_time == b_time and a_sequence < b_sequence)
end

return store
