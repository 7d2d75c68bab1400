"""Runs the limiters' own Lua on a real server, at a time that the test chooses."""

import collections
import json
import re
import struct

from support import ROOT

TAKE, REFUND, PEEK = 1, 2, 3
ALGORITHMS = ["sliding", "fixed", "bucket", "threshold"]
CODES = [*ALGORITHMS, "calendar"]
SECOND = 1_000_000

# Far enough ahead that the server expires nothing. The limiter does that by the chosen clock.
START = 4_000_000_000 * SECOND

# Times are in microseconds. `extra` is a burst or a threshold.
Rule = collections.namedtuple("Rule", "algorithm limit period extra", defaults=[0])
Reading = collections.namedtuple("Reading", "room wait life_before life")

_FRAME = """
local server, expiry = redis, false
local redis = {
    pcall = function(command, ...)
        expiry = command == "SET" and select(4, ...) or expiry
        return server.pcall(command, ...)
    end,
}
local results = require("limit_decide")({ ARGV[2] }, tonumber(ARGV[1]))
return { results[1][2] or results[1], expiry }
"""


_JOINT_FRAME = """
local function run_now(run)
    local groups = cjson.decode(ARGV[2])
    for _, group in ipairs(groups) do
        for i, item in ipairs(group) do
            group[i] = type(item) == "table" and ARGV[item[1]] or item
        end
    end
    groups[1] = ARGV[3] == "" and groups[1] or { false, true, groups[1] }
    return run(groups, tonumber(ARGV[1]))
end
"""


def _inline(text):
    def module(match):
        (path,) = ROOT.glob(f"src/**/lua/{match[1]}.lua")
        return f"(function()\n{_inline(path.read_text())}\nend)()"

    return re.sub(r'require\("(\w+)"\)', module, text)


def terms(action, rules, cost=1, calls=1, taken_at=0):
    return struct.pack("<Bddd", action, cost, calls, taken_at) + b"".join(
        struct.pack("<Bddd", 1 + CODES.index(rule.algorithm), rule.period, rule.limit, rule.extra)
        for rule in rules
    )


def _combine(decisions):
    """Groups decisions as the library does."""
    groups = [[decisions[0]]]
    for decision in decisions[1:]:
        cells = [(name, at) for row in [*groups[-1], decision] for at, (name, _) in enumerate(row)]
        same_rules = [rules for _, rules in decision] == [rules for _, rules in groups[-1][0]]
        if same_rules and len(set(cells)) == len(dict(cells)):
            groups[-1].append(decision)
        else:
            groups.append([decision])
    return groups


def joint_script(server):
    """Gives run(now, decisions, schedule), where a decision lists pairs of a name and rules. That
    gives each group's decisions, with the script's result for each name."""
    source = (ROOT / "src/features/limit/limit_together.lua").read_text()
    source = _JOINT_FRAME + _inline(source.replace('require("batch_once")', "run_now"))
    script = server.primary().raw.register_script(source)

    def run(now, decisions, schedule=""):
        groups, arguments, words, names = _combine(decisions), [], [], []

        def refer_to(word):
            words.append(word)
            return [len(words) + 3]

        for group in groups:
            columns = [collections.Counter(name for name, _ in cells) for cells in zip(*group)]
            counts, argument = {}, []
            for column, (_, rules) in zip(columns, group[0]):
                counts.update(column)
                argument += [refer_to(terms(TAKE, rules)), len(counts)]
            names.append(list(counts))
            rows = bytes(names[-1].index(name) + 1 for row in group for name, _ in row)
            arguments.append([*argument, refer_to(bytes(counts.values())), refer_to(rows)])
        keys = [server.key(name) for own in [[schedule], *names] for name in own if name]
        results = script(keys, [now, json.dumps(arguments), schedule, *words])
        return [
            (group, dict(zip(own, result[1:], strict=True)))
            for group, own, result in zip(groups, names, results, strict=True)
        ]

    return run


class Limiter:
    """One key. Set `now` to move its clock."""

    def __init__(self, server, name="limiter"):
        self.redis, self.key = server.primary(name).raw, server.key(name)
        self.script = self.redis.register_script(_inline(_FRAME))
        self.now, self.expiry_ms = START, 0

    def run(self, action, rules, cost=1, calls=1, taken_at=0):
        """Gives a Reading for each rule."""
        if self.now // 1000 > self.expiry_ms:
            self.redis.delete(self.key)
        argument = terms(action, rules, cost, calls, taken_at)
        result, expiry = self.script([self.key], [self.now, argument])
        self.expiry_ms = int(expiry or self.expiry_ms)
        if isinstance(result, int):
            used, life = divmod(result, rules[0].period + 1)
            return [Reading(rules[0].limit - used, 0, None, life)]
        assert isinstance(result, bytes), result
        return [Reading(*figures) for figures in struct.iter_unpack("<dddd", result[8:])]

    def room(self, *rules):
        return max(0, min(reading.room for reading in self.run(PEEK, rules)))

    def take(self, *rules, calls=1):
        """Gives how many of the calls passed."""
        readings = self.run(TAKE, rules, calls=calls)
        return max(0, min(calls, *(reading.room for reading in readings)))

    @property
    def size(self):
        return self.redis.strlen(self.key)
