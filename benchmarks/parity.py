"""Reward over Kafka beside `simulate` at the same delay, policy by policy.

Flags that this script does not know, such as `--history 0.8`, go to both.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

from benchmarks.system import evenhand, eventually, kafka
from evenhand.operations.audit.checks import audit


def simulated(options, policy, seed):
    delay = options.in_flight // len(options.policies)
    flags = (*options.dataset_flags, *options.traffic_flags, "--delay", delay, "--seed", seed)
    done = evenhand("simulate", options.dataset, "--policy", policy, *flags, "--json", timeout=3600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["policies"][policy]


def streamed(system, options, seed):
    """Return the replay's summary, once the audit has agreed."""
    system.set(policy=" ".join(options.policies), partitions=options.partitions, seed=seed)
    system.set(snapshot_interval=options.snapshot_interval, max_arms=1_000_000)
    workers = [system.start("worker") for _ in range(options.workers)]
    dataset = (options.dataset, *options.dataset_flags, "--seed", seed)
    system.start("oracle", *dataset)
    eventually(lambda: all(worker.is_ready() for worker in workers), timeout=900)
    with ThreadPoolExecutor() as threads, system.share_reader() as share_reader:
        flags = (*options.traffic_flags, "--in-flight", options.in_flight)
        replay = threads.submit(system.run, "replay", *dataset, *flags, "--json", timeout=3600)

        def is_time_to_kill():
            share_reader.update(0.1)
            read = sum(progress.contexts for progress in share_reader.progress())
            return replay.done() or read >= options.kill_after

        if options.kill_after:
            eventually(is_time_to_kill, timeout=3600)
            assert not replay.done(), f"the replay ended before the kill: {replay.result().stderr}"
            workers[0].kill()
            system.start("worker")
    assert replay.result().returncode == 0, replay.result().stderr
    report = audit(system.settings)
    assert report.verdict == "agrees", report
    return json.loads(replay.result().stdout)


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("policies", nargs="+")
    parser.add_argument("--dataset", default="rsasm")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--partitions", type=int, default=8)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--in-flight", type=int, default=1024)
    parser.add_argument("--snapshot-interval", type=float, default=1)
    parser.add_argument("--kill-after", type=int, metavar="CONTEXTS", help="kill -9 a worker")
    for flag in ("--items", "--history"):  # which the oracle needs too
        parser.add_argument(flag)
    options, options.traffic_flags = parser.parse_known_args(arguments)
    given = {"items": options.items, "history": options.history}
    options.dataset_flags = [f"--{name}={value}" for name, value in given.items() if value]
    return options


def compare(system, options, seed):
    """Return each policy's reward per round, over Kafka and simulated."""
    with ThreadPoolExecutor(1) as thread:
        alone = thread.map(lambda policy: simulated(options, policy, seed), options.policies)
        live, rewards = streamed(system, options, seed), {}
    print(f"seed {seed}: {live['rounds_per_second']:,} rounds a second; the audit agrees")
    for policy, summary in zip(options.policies, alone, strict=True):
        assert live["policies"][policy]["rounds"] == summary["rounds"]
        rewards[policy] = live["policies"][policy]["reward_per_round"], summary["reward_per_round"]
        print("  {}: {:.4f} and {:.4f}".format(policy, *rewards[policy]), flush=True)
    return rewards


def main():
    options, runs = parse(), []
    with kafka() as new_system:
        for seed in range(options.seeds):
            with new_system() as system:
                runs.append(compare(system, options, seed))
    for policy in options.policies:
        live, alone = map(mean, zip(*(run[policy] for run in runs), strict=True))
        print(f"{policy}: {live:.4f} over Kafka, {alone:.4f} simulated, {live / alone - 1:+.1%}")


if __name__ == "__main__":
    main()
