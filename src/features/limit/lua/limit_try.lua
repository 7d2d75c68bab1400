-- Makes try(terms, value or false, calls), which decides a group's calls and writes nothing. It
-- gives their result, or nothing if the value is no limiter. Then come the new value or false, how
-- long the key must last, whether it keeps its size and its expiry, and how much was admitted.
return function(now)
    local TAKE, REFUND, RECORD_SIZE = 1, 2, 25
    local rule_at, rules = require("limit_rule"), {}
    local latest_terms, action, cost, calls, several

    -- How much the group's calls take of so much room.
    local function admit(room)
        if action ~= TAKE or room < cost then
            return 0
        end
        return room < cost * calls and room - room % cost or cost * calls
    end

    return function(terms, value, count)
        if terms ~= latest_terms then
            latest_terms, action, cost = terms, struct.unpack("<Bd", terms)
            local is_lone = #terms == 2 * RECORD_SIZE and action ~= REFUND
            rules[terms] = rules[terms] or is_lone and rule_at(terms, RECORD_SIZE + 1)
        end
        calls = count

        local rule = rules[terms]
        if not rule or value and string.sub(value, 1, #rule.id) ~= rule.id then
            several = several or require("limit_several")(rule_at, now, admit)
            local ok, result, new, life, amount = pcall(several, terms, value, calls)
            return ok and result, new, life, false, amount
        end
        local ok, new, room, life, before, wait, write, slack =
            pcall(rule.step, rule, value, now, cost, admit, true)
        if not ok then
            return
        end
        local result = wait == 0 and rule.extra == 0
            and (rule.limit - room) * (rule.period + 1) + life
        if not (result and result < 2 ^ 53) then
            result = struct.pack("<ddddd", now, room, wait, before, life)
        end
        return result, write and new, life + (slack or 0), write == "in place", admit(room)
    end
end
