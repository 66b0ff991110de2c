"""The HTTP parts of `make bench`. Each prints Markdown tables."""

import argparse
import shutil
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.serving import servers
from benchmarks.serving.fixed_rate import FixedRateResult, fixed_rate
from benchmarks.serving.servers import Server
from benchmarks.serving.wrk import WrkResult, wrk
from benchmarks.system import NewSystem, System
from benchmarks.turns import in_turn, ratio
from evenhand.streams.kafka.embedded_broker import EmbeddedBroker, free_port

CONNECTIONS, GATEWAYS = 64, 4
SERVERS = ("banditdb", "serve", "separate", "older")
_REST_SECONDS = 1.2  # for a server to store its snapshot before the next is measured


class _Run(NamedTuple):
    single: WrkResult
    many: WrkResult
    rewarded: WrkResult | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--server", choices=SERVERS, action="append", help="a row of `compared`")
    parser.add_argument("--older", type=Path, help="also measure this checkout")
    parser.add_argument("--banditdb", default="banditdb", help="its binary, if not on PATH")
    parser.add_argument("--rate", type=int, default=100, help="a second, for each of 4 gateways")


def compared(new_system: NewSystem, options: argparse.Namespace) -> None:
    """The delay and the rate of each server, with 18 arms and 56 features."""
    if not _has_wrk():
        return
    wanted, binary = options.server or SERVERS, shutil.which(options.banditdb)
    with ExitStack() as stack:
        enter = stack.enter_context
        started = {"echo": enter(servers.echo())}
        if "banditdb" in wanted and binary:
            started["banditdb"] = enter(servers.banditdb(binary))
        elif "banditdb" in wanted:
            print(f"BanditDB is left out: {options.banditdb!r} was not found. See --banditdb.\n")
        if "serve" in wanted:
            started["serve"] = servers.serve(enter(new_system()))
        if "separate" in wanted:
            started["separate"] = servers.separate(enter(new_system()))
        if "older" in wanted and options.older:
            started["older"] = servers.separate(enter(new_system()), options.older)
        runs = dict(zip(started, _compare([*started.values()], options), strict=True))
    if (now := runs.get("separate")) and (then := runs.get("older")):
        print(
            f"Against {servers.commit_of(options.older)}, a gateway and a worker have "
            f"{ratio(_rates(now), _rates(then))} times the rate, and are "
            f"{ratio(_delays(then), _delays(now))} times as quick at one connection.\n"
        )


def rows(new_system: NewSystem, options: argparse.Namespace) -> None:
    """The same for `collaborative`, with a row of 5 from 3,000 arms."""
    if not _has_wrk():
        return
    with servers.echo() as echo, new_system() as system:
        _compare([echo, servers.serve_rows(system)], options)


def gateways(new_system: NewSystem, options: argparse.Namespace) -> None:
    """The CPU time of a request with four gateways, each taking the rate that one takes alone."""
    _header(
        *("code", "gateways", "requests a second", "median", "fallbacks and errors"),
        *("the worker's CPU a request", "the gateways' CPU a request", "÷ one gateway's (range)"),
    )
    # A busy machine makes larger batches, which hide work. Idle gateways show it.
    cases = {"1": (1, 1), "4": (GATEWAYS, GATEWAYS), "4, of which 3 are idle": (GATEWAYS, 1)}
    for checkout in [None, *filter(None, [options.older])]:
        with new_system() as alone, new_system() as together:
            started = {
                count: servers.start_separate(system, checkout, count)
                for system, count in ((alone, 1), (together, GATEWAYS))
            }
            loads = []
            for count, asked in cases.values():
                worker, roles = started[count]
                ports, seconds = [role.port for role in roles[:asked]], _seconds(4, options)
                fixed_rate(ports, options.rate, 1)  # this adds the feature columns
                loads.append(partial(fixed_rate, ports, options.rate, seconds, [worker, *roles]))
            results = in_turn(options.runs, *loads)
        for (name, (count, asked)), runs in zip(cases.items(), results, strict=True):
            _row(
                servers.commit_of(checkout) if checkout else "this release",
                name,
                f"{asked * options.rate:,}",
                _ms(run.p50_ms for run in runs),
                sum(run.fallbacks + run.failed for run in runs),
                _ms(run.cpu_ms[0] for run in runs),
                _ms(_gateway_cpu(runs)),
                ratio(_gateway_cpu(runs), _gateway_cpu(results[0])) if count > 1 else "",
            )
    print()


def outages(_: NewSystem, options: argparse.Namespace) -> None:
    """What a gateway answers once its worker is killed, and then Kafka too."""
    _header("killed", "decisions", "fallbacks", "errors", "median", "slowest")
    with (
        tempfile.TemporaryDirectory() as folder,
        EmbeddedBroker(Path(folder, "kafka"), free_port(), durable=False) as kafka,
        System(kafka.address, Path(folder)) as system,
    ):
        worker, (gateway,) = servers.start_separate(system)
        load = partial(fixed_rate, [gateway.port], options.rate, _seconds(6, options))
        for name, cause in {
            "nothing": load,
            "the worker": worker.kill,
            "Kafka": kafka.stop,
        }.items():
            cause()
            run = load()
            counts = run.decided, run.fallbacks, run.failed
            _row(name, *counts, _ms([run.p50_ms]), _ms([run.slowest_ms]))
    print()


PARTS = {part.__name__: part for part in (compared, rows, gateways, outages)}


def _has_wrk() -> bool:
    if not (found := shutil.which("wrk")):
        print("A table is left out, since it needs `wrk`. On Debian: apt install wrk\n")
    return bool(found)


def _compare(started: Sequence[Server], options: argparse.Namespace) -> list[tuple[_Run, ...]]:
    """Measure the servers, of which the first is the echo, and print their tables."""

    def load(server: Server, connections: int, seconds: int, rewards: bool) -> WrkResult:
        return wrk(server.port, server.api, connections, _seconds(seconds, options), rewards)

    def run(server: Server) -> _Run:
        single, many = load(server, 1, 2, False), load(server, CONNECTIONS, 4, False)
        rewarded = load(server, CONNECTIONS, 3, True) if server.api.reward else None
        time.sleep(_REST_SECONDS if rewarded else 0)
        return _Run(single, many, rewarded)

    for server in started:  # the columns are added, the model learns, and Kafka's code is compiled
        warm_ups = (load(server, 8, 3, bool(server.api.reward)) for _ in range(10))
        assert any(each.decided > each.unanswered for each in warm_ups), f"{server.name} fails"
    runs = in_turn(options.runs, *(partial(run, server) for server in started))
    _print_decisions(started, runs, echo=runs[0])
    _print_rounds(started, runs)
    return runs


def _print_decisions(
    started: Sequence[Server], runs: Sequence[Sequence[_Run]], echo: Sequence[_Run]
) -> None:
    _header(
        *("server", "median, one connection", "÷ the echo's (range)"),
        *(f"requests a second, {CONNECTIONS} connections", "÷ the echo's (range)"),
        "fallbacks and errors",
    )
    for server, own in zip(started, runs, strict=True):
        _row(
            server.name,
            _ms(_delays(own)),
            "" if own is echo else ratio(_delays(own), _delays(echo)),
            f"{median(_rates(own)):,.0f}",
            "" if own is echo else ratio(_rates(own), _rates(echo)),
            sum(run.single.unanswered + run.many.unanswered for run in own),
        )
    print()


def _print_rounds(started: Sequence[Server], runs: Sequence[Sequence[_Run]]) -> None:
    _header(
        f"with a reward for every decision, {CONNECTIONS} connections",
        *("rewarded decisions a second", "99th percentile of all requests", "fallbacks and errors"),
    )
    for server, own in zip(started, runs, strict=True):
        if results := [run.rewarded for run in own if run.rewarded]:
            rate = median(each.rewarded / each.seconds for each in results)
            unanswered = sum(each.unanswered for each in results)
            name = server.name.partition(", which")[0]
            _row(name, f"{rate:,.0f}", _ms(each.p99_ms for each in results), unanswered)
    print()


def _rates(runs: Sequence[_Run]) -> list[float]:
    return [run.many.decided / run.many.seconds for run in runs]


def _delays(runs: Sequence[_Run]) -> list[float]:
    return [run.single.p50_ms for run in runs]


def _gateway_cpu(runs: Sequence[FixedRateResult]) -> list[float]:
    return [sum(run.cpu_ms[1:]) for run in runs]


def _seconds(full: int, options: argparse.Namespace) -> int:
    return max(1, full // options.shrink)


def _ms(runs: Iterable[float]) -> str:
    value = median(runs)
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f} ms"


def _header(*names: str) -> None:
    _row(*names)
    print("|---|" + "--:|" * (len(names) - 1))


def _row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
