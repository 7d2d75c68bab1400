"""Visits: importing a month of an access log, in Combined Log Format or as JSON."""

import collections
import json
import random
import subprocess
import time
from functools import partial

from harness import Result, Run, Workload, expect, timed
from support import ROOT

START = 1_767_225_600  # 2026-01-01
DAYS = 30
LINES_PER_VISIT = 10

AGENTS = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/131.0.0.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X) AppleWebKit/605.1.15 "
    "(KHTML, like Gecko) Version/18.1 Mobile/15E148 Safari/604.1",
    "Mozilla/5.0 (X11; Linux x86_64; rv:133.0) Gecko/20100101 Firefox/133.0",
    "Mozilla/5.0 (compatible; ExampleBot/2.1; +https://bot.example/about)",
]


# A line's start and its rest. It has about 235 bytes in the first format, and 360 in the second.
COMBINED = (
    "{client} - - [{stamp}] ",
    '"GET /{path} HTTP/1.1" 200 {size} "{referrer}" "{agent}"\n',
)
JSON = (
    '{{"time_local":"{stamp}","remote_addr":"{client}",',
    '"remote_user":"","request":"GET /{path} HTTP/1.1","status":"200","body_bytes_sent":"{size}",'
    '"http_referer":"{referrer}","http_user_agent":"{agent}"}}\n',
)


def make_requests(chance: random.Random, template: str) -> list[str]:
    def path() -> str:
        folders = ["blog", "images", "static", "2025", "catalogue", "v2"]
        folder = "/".join(chance.choices(folders, k=chance.randint(1, 6)))
        return f"{folder}/{chance.randrange(9999)}.html"

    return [
        template.format(
            path=path(),
            size=chance.randrange(99999),
            referrer=f"https://www.example.com/{path()}" if chance.random() < 0.6 else "-",
            agent=chance.choice(AGENTS),
        )
        for _ in range(5000)
    ]


def write_log(start: str, rest: str, run: Run) -> None:
    """Lines are in order but for a few seconds, as a server writes them, and visits overlap."""
    chance = random.Random(1)
    lines = run.settings["lines"]
    requests = make_requests(chance, rest)
    clients = [".".join(map(str, chance.randbytes(4))) for _ in range(lines // 20 + 1)]
    present = chance.choices(clients, k=8)
    views: collections.Counter[str] = collections.Counter()
    with open(run.scratch / "access.log", "w") as log:
        for first in range(0, lines, LINES_PER_VISIT):
            present[chance.randrange(len(present))] = chance.choice(clients)
            at = START + first * DAYS * 86400 // lines + chance.randrange(30)
            stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(at))
            count = min(LINES_PER_VISIT, lines - first)
            views[stamp[:11]] += count
            log.writelines(
                start.format(client=client, stamp=stamp) + request
                for client, request in zip(
                    chance.choices(present, k=count), chance.choices(requests, k=count)
                )
            )
    (run.scratch / "views.json").write_text(json.dumps(views))


def prepare_log(start: str, rest: str, run: Run) -> None:
    """Each side finds the log in the page cache, which may have dropped it since it was written."""
    path = run.scratch / "access.log"
    if not path.exists():
        write_log(start, rest, run)
    subprocess.run(["cat", path], stdout=subprocess.DEVNULL, check=True)


def import_log(run: Run) -> Result:
    return timed(
        run,
        [run.tallis, "visits", "import", "site", run.scratch / "access.log"],
        run.settings["lines"],
    )


def count_with_awk(program: str, run: Run) -> Result:
    return timed(
        run,
        ["mawk", "-f", ROOT / "bench/visits" / program, run.scratch / "access.log"],
        run.settings["lines"],
    )


def reported_days(run: Run) -> dict[str, tuple[int, int]]:
    report = subprocess.check_output(
        [run.tallis, "visits", "report", "site", "--json"], env=run.env
    )
    return {
        time.strftime("%d/%b/%Y", time.strptime(row["period"], "%Y-%m-%d")): (
            row["views"],
            row["visitors"],
        )
        for row in json.loads(report)["rows"]
    }


def check_days(run: Run, result: Result) -> None:
    """Views must be the log's, and awk's exact visitors within 4% of the estimates before them."""
    estimates = run.scratch / "estimates.json"
    if run.side == "ours":
        days = reported_days(run)
        estimates.write_text(json.dumps(days))
    else:
        days = {
            day: (int(views), int(visitors))
            for day, views, visitors in map(str.split, result["output"].splitlines())
        }
        for day, (_, estimate) in json.loads(estimates.read_text()).items():
            expect(
                abs(estimate - days[day][1]) <= 1 + days[day][1] * 0.04,
                True,
                f"whether the visitors of {day} are within 4%",
            )
    expect(
        {day: views for day, (views, _) in days.items()},
        json.loads((run.scratch / "views.json").read_text()),
        "the views by day",
    )


WORKLOADS = [
    Workload(
        "visits-import",
        import_log,
        {"mawk, views and uniques by day": partial(count_with_awk, "by_day.awk")},
        7,
        check_days,
        {"lines": 2_000_000},
        sizes=["lines"],
        prepare=partial(prepare_log, *COMBINED),
        command=["visits", "add", "site", "alice"],
    ),
    Workload(
        "visits-json",
        import_log,
        {"mawk on the same fields": partial(count_with_awk, "by_day_json.awk")},
        5,
        check_days,
        {"lines": 2_000_000},
        sizes=["lines"],
        prepare=partial(prepare_log, *JSON),
    ),
]
