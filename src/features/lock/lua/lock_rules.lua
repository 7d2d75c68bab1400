-- Who gets a lock, who waits, and who is woken. A release only wakes a waiter, which then takes the
-- lock with a request of its own: it must know when its lease began, and that a replica has it.
return function(next_token)
    local layout = require("lock_layout")
    local ledger = require("lock_ledger")(layout, require("group").call)

    -- Another program's release sends no push, so the first waiter looks this often.
    local FOREIGN_POLL_MS = 25

    -- Waiters that died one after another are dropped no more often than this.
    local PRUNE_PAUSE_MS = 20

    -- How many tokens a holder may hand to its threads; PASSES_MAX in pass.c.
    local PASSES_MAX = 64

    local function wake_admitted(lock)
        if lock.value and lock.permits == 1 then
            return
        end
        local front = lock:front()
        local count = lock:is_foreign() and math.min(#front, 1) or lock:admitted(front)
        for i = 1, count do
            lock:wake(front[i])
        end
    end

    -- After a joint grant the first may not know that the lock came free, and the last has only now
    -- reached the front.
    local function wake_followers(lock)
        local front = lock:front()
        local count = lock:admitted(front)
        for i = 1, count, math.max(count - 1, 1) do
            lock:wake(front[i])
        end
    end

    -- The owner's position, counting a newcomer as the last, or nil if that is far back.
    local function position_in(front, complete, owner)
        for i = 1, #front do
            if front[i] == owner then
                return i
            end
        end
        if complete then
            front[#front + 1] = owner
            return #front
        end
    end

    -- When a waiter must ask again unwoken, since those before it may die.
    local function patience(lock, position)
        local span = math.max(lock:first_place_end(), PRUNE_PAUSE_MS)
        if position == 1 and lock:is_foreign() then
            span = math.min(span, FOREIGN_POLL_MS)
        end
        return position and math.min(span, lock:first_lease_end() + 1) or span
    end

    -- Gives a grant, or { 0, milliseconds to wait }. With no `place` it does not queue. An owner
    -- that holds the lock already has missed the news of it.
    local function take(lock, owner, lease, place)
        local front, complete = lock:front()
        local position = position_in(front, complete, owner)
        if lock:lease_of(owner) or (position and position <= lock:admitted(front)) then
            lock:hold(owner, tonumber(lease))
            lock:unqueue(owner)
            if lock.joint then
                pcall(wake_followers, lock)
            end
            return (next_token(0))
        elseif place == 0 then
            return { 0, 0 }
        end
        lock:queue(owner, place, next_token)
        return { 0, patience(lock, position) }
    end

    -- Never shortens a lease, so with 0 it only checks.
    local function renew(lock, owner, lease)
        local left = lock:lease_of(owner)
        lease = tonumber(lease)
        if left and left < lease and lease > 0 then
            lock:hold(owner, lease)
        end
        return left and true
    end

    -- Ends a wait or a hold. `fence` is the last token that the client handed to its threads.
    local function leave(lock, owner, fence)
        local held = lock:lease_of(owner)
        if fence then
            next_token(tonumber(fence))
        end
        if held then
            lock:let_go(owner)
        else
            lock:unqueue(owner)
        end
        lock.changed = true
        return held and true
    end

    -- The holder may pass the lock on before it hears of this, so those tokens are skipped.
    local function break_open(lock)
        local held = lock.value
        if held then
            local _, token = next_token(0)
            next_token(token + PASSES_MAX)
        end
        lock:free()
        lock.changed = true
        return held and true
    end

    -- In the order of tl_lock_verb.
    local verbs = { take, take, renew, leave, break_open }

    local function apply(key, name, argument)
        local lock = ledger.open(key, name)
        local result
        if type(argument) == "string" then
            result = leave(lock, argument)
        else
            result = verbs[argument[1]](lock, argument[2], argument[3], argument[4])
        end

        -- While its slot migrates, a ledger that has just been emptied cannot be read.
        if lock.changed then
            pcall(wake_admitted, lock)
        end
        return result
    end

    return function(key, name, argument)
        local ok, result = pcall(apply, key, name, argument)
        if ok then
            return result
        end
        local text = type(result) == "table" and result.err or tostring(result)
        if verbs[argument[1]] == take and string.find(text, "non local key") then
            return { 0, PRUNE_PAUSE_MS }
        end
        return { err = text }
    end
end
