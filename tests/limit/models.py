"""Each algorithm in the plainest form, with exact numbers and no thought for memory."""

import math
from fractions import Fraction


class Window:
    """Fixed, and with a threshold."""

    def __init__(self, rule):
        self.rule, self.start, self.end, self.count = rule, 0, 0, 0

    def room(self, now):
        return self.rule.limit - (self.count if now < self.end else 0)

    def life(self, now):
        return max(self.end - now, 0)

    def wait(self, now, cost):
        return self.life(now) if self.room(now) < cost else 0

    def charge(self, now, cost):
        if now >= self.end:
            self.start, self.end, self.count = now, now + self.rule.period, 0
        self.count += cost
        if self.rule.algorithm == "threshold" and self.count >= self.rule.extra:
            self.end = now + self.rule.period

    def refund(self, now, cost, taken_at):
        if self.start <= taken_at and now < self.end:
            self.count -= cost
            self.end = self.end if self.count else 0


class Bucket:
    """GCRA: `full_at` is the theoretical arrival time."""

    def __init__(self, rule):
        self.burst, self.interval = rule.extra, Fraction(rule.period, rule.limit)
        self.full_at = 0

    def room(self, now):
        return math.floor(self.burst - max(self.full_at - now, 0) / self.interval)

    def life(self, now):
        return math.ceil(max(self.full_at - now, 0))

    def wait(self, now, cost):
        return math.ceil(max(self.full_at - now - (self.burst - cost) * self.interval, 0))

    def charge(self, now, cost):
        self.full_at = max(self.full_at, now) + cost * self.interval

    def refund(self, now, cost, taken_at):
        self.full_at -= max(cost * self.interval - (now - taken_at), 0)


class Log:
    """A sliding window that keeps every call for `slack` longer than it must."""

    def __init__(self, rule, slack):
        self.limit, self.period, self.slack, self.calls = rule.limit, rule.period + slack, slack, []

    def room(self, now):
        return self.limit - sum(cost for time, cost in self.calls if now - time < self.period)

    def life(self, now):
        return max([0] + [time + self.period - now for time, _ in self.calls])

    def wait(self, now, cost):
        self.calls = [call for call in self.calls if now - call[0] < self.period]
        lacking, ready = cost - self.room(now), now
        for time, freed in self.calls:
            if lacking > 0:
                lacking, ready = lacking - freed, time + self.period
        return ready - now

    def charge(self, now, cost):
        self.calls.append((now, cost))

    def refund(self, now, cost, taken_at):
        if now - taken_at < self.period - self.slack:
            self.calls.remove((taken_at, cost))


def bounds_for(rule):
    """The laxest and the strictest model that the product may behave like."""
    if rule.algorithm == "sliding":
        return Log(rule, 0), Log(rule, rule.period // 60)
    kind = Bucket if rule.algorithm == "bucket" else Window
    return kind(rule), kind(rule)
