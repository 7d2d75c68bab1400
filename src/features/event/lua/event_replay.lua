-- Works out what a queue's entries do to a value. It writes nothing.
local wide = require("event_wide")

local find, fits = string.find, wide.fits

local EVENT_SIZE_MAX = 32
local RUN_SIZE_MAX = 32768
local KEPT_SIZE_MAX = 1024

-- In units of the time that one event of a run takes.
local ENTRY_COST = 12
local REJECTION_COST = 12

-- The value so far.
local high, low

-- Applies one event, or says why it cannot. Most are short enough to be a low part as they are.
local function apply(event)
    local event_high, event_low
    if #event <= 10 and find(event, "^[+-]?%d+$") then
        event_high, event_low = 0, event + 0
    elseif event == "reset" then
        high, low = 0, 0
        return nil
    else
        event_high, event_low = wide.parse(#event <= EVENT_SIZE_MAX and event or "")
        if not event_high then
            return "malformed"
        elseif not fits(event_high, event_low) then
            return "overflow"
        end
    end
    if not fits(high + event_high, low + event_low) then
        return "overflow"
    end
    high, low = high + event_high, low + event_low
    return nil
end

local function reject(step, id, index, reason, text)
    step.rejections[#step.rejections + 1] =
        string.format("%s %d %s ", id, index, reason) .. string.sub(text, 1, KEPT_SIZE_MAX)
    step.cost = step.cost + REJECTION_COST
end

local function take_one(step, id, event)
    local reason = apply(event)
    if reason then
        reject(step, id, 0, reason, event)
    else
        step.lines[#step.lines + 1] = id .. " " .. event
    end
    return 1
end

-- In the log a rejected event is a "?", so that those after it keep their indexes.
local function take_run(step, id, run)
    local count, refused = 0, nil
    for event in string.gmatch(run, "[^ ]+") do
        local reason = apply(event)
        if reason then
            reject(step, id, count, reason, event)
            refused = refused or {}
            refused[count] = "?"
        end
        count = count + 1
    end
    if refused then
        local index = -1
        run = string.gsub(run, "[^ ]+", function()
            index = index + 1
            return refused[index]
        end)
    end
    step.lines[#step.lines + 1] = id .. " " .. run
    return count
end

-- Gives the number of events in the entry. One that says two things is malformed.
local function take(step, id, fields)
    local found, at = 0, nil
    for i = 1, #fields, 2 do
        if fields[i] == "event" or fields[i] == "events" then
            found, at = found + 1, i
        end
    end
    local text = found == 1 and fields[at + 1]
    if text and fields[at] == "event" then
        return take_one(step, id, text)
    elseif text and #text <= RUN_SIZE_MAX and string.find(text, "[^ ]") then
        return take_run(step, id, text)
    end
    reject(step, id, 0, "malformed", table.concat(fields, " "))
    return 1
end

-- Takes entries until their cost reaches `budget`. The result says how many `entries` and `events`
-- it took, and has the new `value`, the `lines` for the log and the `rejections`.
return function(value, entries, budget)
    high, low = wide.parse(value)
    local step = { entries = 0, events = 0, cost = 0, lines = {}, rejections = {} }
    for i = 1, #entries do
        local count = take(step, entries[i][1], entries[i][2])
        step.entries, step.events = i, step.events + count
        step.cost = step.cost + ENTRY_COST + count
        if step.cost >= budget then
            break
        end
    end
    step.value = wide.format(high, low)
    return step
end
