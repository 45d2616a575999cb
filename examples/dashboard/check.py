"""Runs every query of the dashboard, the alerts and the README against real stores that the service example feeds."""

import argparse
import itertools
import json
import math
import re
import sys
import tempfile
import threading
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from provider import Behaviour, Charge, Provider, question
from servers import HTTP, Server, Servers

HERE = Path(__file__).resolve().parent
TOLERANCE = 0.02
# Enough goes wrong to meet the condition of every alert. The length is prime, so each replica gets each request.
REQUESTS: list[tuple[str, Behaviour, int]] = [
    ("acme", "answer", 40_000),
    ("acme", "use_tool", 40_000),
    ("acme", "answer", 40_000),
    ("acme", "stall", 40_000),  # Its hold on the budget makes other calls wait.
    ("globex", "use_tool", 5_000),
    ("globex", "search", 5_000),
    ("globex", "reject", 100),
    ("initech", "answer", 1_000),
    ("initech", "omit_usage", 500),
    ("initech", "trickle", 500),
    ("initech", "switch_model", 100),
]
# Only usage that comes late, such as a background response's, replaces an estimate. The service has none.
NEVER_EMITTED = "tower_genai_replaced_estimate_"


@dataclass(frozen=True)
class Query:
    """An expression, and the labels that its legend or its alert's summary shows."""

    title: str
    expression: str
    labels: tuple[str, ...] = ()
    is_range: bool = False

    def run(self, store: Server) -> dict[tuple[str, ...], float]:
        """Give the latest number of each series, by its labels. A missing label is empty."""
        expression = self.expression.replace("$__rate_interval", "2m").replace("$__range", "1h")
        now = time.time()
        if self.is_range:
            found = store.api("query_range", query=expression, start=now - 60, end=now, step=5, nocache=1)
        else:
            found = store.api("query", query=expression, time=now, nocache=1)
        return {
            tuple(series["metric"].get(label, "") for label in self.labels): float(value)
            for series in found["result"]
            for _, value in series.get("values") or [series["value"]]
            if math.isfinite(float(value))
        }


def panel_queries() -> Iterator[Query]:
    for panel in json.loads((HERE / "dashboard.json").read_text())["panels"]:
        for target in panel.get("targets", []):
            labels = tuple(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            yield Query(panel["title"], target["expr"], labels, target["range"])


def alert_queries(prometheus: Server) -> Iterator[Query]:
    for group in prometheus.api("rules")["groups"]:
        for rule in group["rules"]:
            labels = tuple(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"]))
            yield Query(rule["name"], rule["query"], labels)


def short_lived_query(seconds: int) -> Query:
    [expression] = re.findall(r"```promql\n(.*?)```", (HERE / "README.md").read_text(), re.DOTALL)
    return Query("The README's query", expression.replace("1d", f"{seconds}s"), ("tenant",))


def ask(replica: Server, tenant: str, behaviour: Behaviour, words: int) -> None:
    body = question(tenant, behaviour, words).encode()
    with HTTP.open(urllib.request.Request(f"{replica.url}/chat", body, {"x-tenant": tenant}), timeout=60) as response:
        if behaviour == "trickle":
            response.readline()
        else:
            response.read()


def send_traffic(replicas: list[Server], rounds: int) -> None:
    with ThreadPoolExecutor(64) as pool:
        asked = []
        for request, replica in zip(REQUESTS * rounds, itertools.cycle(replicas)):
            asked.append(pool.submit(ask, replica, *request))
            time.sleep(0.03)
        for answer in asked:
            answer.result()


def feed(servers: Servers, service: Path, provider: Provider, endpoint: str) -> float:
    """Load three replicas, restart one, and run a short-lived process. Give a quiet moment before the restart."""
    databases = (f"--db=usage-{number}.db" for number in itertools.count())

    def start(model: str, export_ms: int = 1000) -> Server:
        return servers.start(
            service,
            "--listen",
            next(databases),
            "--provider=openai",
            "--tenant-usd=4.5",
            OPENAI_BASE_URL=f"{provider.url}/v1",
            OPENAI_MODEL=model,
            OTEL_EXPORTER_OTLP_METRICS_ENDPOINT=endpoint,
            OTEL_METRIC_EXPORT_INTERVAL=str(export_ms),
            # The provider refuses these, so that some telemetry is lost.
            OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{provider.url}/v1/traces",
        )

    replicas = [start("gpt-4o"), start("gpt-4o"), start("gpt-4.1")]
    send_traffic(replicas, rounds=12)
    time.sleep(2)
    quiet = time.time()
    time.sleep(2)
    replicas[0].stop()
    replicas[0] = start("gpt-4o")
    send_traffic(replicas, rounds=21)
    # Refusals come in a burst, and a rate needs them in two exports.
    time.sleep(2)
    send_traffic(replicas, rounds=3)
    for replica in replicas:
        replica.stop()

    job = start("gpt-4o", export_ms=60_000)
    ask(job, "nightly", "answer", 40_000)
    job.stop()
    return quiet


def wait_for_last_export(victoria: Server, prometheus: Server) -> None:
    last = Query("", 'last_over_time(tower_genai_client_cost_total{tenant="nightly"}[1h])')
    deadline = time.monotonic() + 30
    while not (last.run(victoria) and last.run(prometheus)):
        if time.monotonic() > deadline:
            sys.exit("The short-lived process's cost did not reach both stores.")
        time.sleep(0.5)
        HTTP.open(f"{victoria.url}/internal/force_flush", timeout=30).close()


def missing_data(store: Server, queries: Iterable[Query]) -> Iterator[str]:
    for query in queries:
        if not any(all(labels) and value > 0 for labels, value in query.run(store).items()):
            yield f"{store.name}: {query.title} has no series above zero with the labels {query.labels}"
        # One side of an `or` could be misspelt, and the whole still have data.
        for selector in set(re.findall(r"(\w+(?:{[^}]*})?)\[", query.expression)):
            if not selector.startswith(NEVER_EMITTED) and not Query("", f"last_over_time({selector}[1h])").run(store):
                yield f"{store.name}: {query.title} selects nothing with {selector}"


def compare(title: str, shown: float, billed: float) -> Iterator[str]:
    line = f"{title}: ${shown:.4f} against ${billed:.4f} billed"
    print(f"{line} ({shown / billed - 1:+.2%})" if billed else line)
    if not abs(shown - billed) <= TOLERANCE * billed:
        yield line


def compare_each(store: Server, query: Query, bill: list[Charge], key: Callable[[Charge], str]) -> Iterator[str]:
    billed: dict[tuple[str, ...], float] = defaultdict(float)
    for charge in bill:
        billed[(key(charge),)] += charge.usd
    shown = query.run(store)
    for labels in sorted(shown.keys() | billed.keys()):
        yield from compare(f"{store.name}: {query.title}, {labels[0]}", shown.get(labels, 0), billed[labels])


def problems(victoria: Server, prometheus: Server, bill: list[Charge], quiet: float) -> Iterator[str]:
    panels, alerts = list(panel_queries()), list(alert_queries(prometheus))
    print(f"{len(panels)} queries of panels, {len(alerts)} of alerts, and {len(bill)} billed calls")
    for store in (victoria, prometheus):
        yield from missing_data(store, panels + alerts)

    panel = {query.title: query for query in panels}
    knowable = [charge for charge in bill if charge.is_knowable]
    spend, estimated = (sum(panel[title].run(victoria).values()) for title in ("Spend", "Estimated on top"))
    whole_bill = sum(charge.usd for charge in bill)
    yield from compare(f"{victoria.name}: Spend", spend, whole_bill)
    yield from compare(f"{victoria.name}: Spend and estimates", spend + estimated, whole_bill)
    yield from compare_each(victoria, panel["Spend by tenant"], knowable, lambda charge: charge.tenant)
    yield from compare_each(victoria, panel["Spend by model"], knowable, lambda charge: charge.requested_model)

    # This range starts when the first replicas have already spent something, which the query must subtract.
    recent = [charge for charge in knowable if charge.at > quiet]
    for store in (victoria, prometheus):
        query = short_lived_query(seconds=int(time.time() - quiet))
        yield from compare_each(store, query, recent, lambda charge: charge.tenant)
    shown = sum(panel["Spend"].run(prometheus).values())
    print(f"Not checked, since its `increase` is approximate: Prometheus shows a spend of ${shown:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("service", type=Path, help="the service example, built with all features")
    parser.add_argument("programs", type=Path, help="the folder that has victoria-metrics, vmagent and prometheus")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory, Provider() as provider, ExitStack() as stack:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        stack.callback(provider.shutdown)
        servers = Servers(Path(directory), stack)
        victoria, prometheus, endpoint = servers.stores(arguments.programs.resolve(), HERE / "alerts.yml")
        quiet = feed(servers, arguments.service.resolve(), provider, endpoint)
        wait_for_last_export(victoria, prometheus)
        found = list(problems(victoria, prometheus, provider.bill, quiet))
    if found:
        sys.exit("\n".join(["Failed:", *found]))
    print("Passed.")


if __name__ == "__main__":
    main()
