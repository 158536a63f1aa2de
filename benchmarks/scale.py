"""Aggregators under a large fleet, on loopback: python benchmarks/scale.py [JOB]…

The jobs are intake, fleet, soak and memory. The gateways are simulated: they speak the real
protocol, and neither train nor keep an outbox. The last line is JSON.
"""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from versus_flower.work import peak_rss_mb

from spanwise.federation import payload
from spanwise.federation.model_file import ModelDescription, ModelFile
from spanwise.federation.update import Base, Update
from spanwise_cli.deploy import plan, provision
from spanwise_cli.deploy.stack import Stack, free_ports

FLOATS = 12_500  # 50 kB
LARGE_FLOATS = 11_300_000
ATTEMPTS = 600


class Gateway:
    """A bare HTTP/1.1 client, so that the load's own CPU stays small beside the server's."""

    def __init__(self, port: int, token: str, number: int) -> None:
        self.port, self.token, self.number = port, token, number
        self.sequence = 0
        self._head = ""
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def call(self, method: str, path: str, body: bytes = b"") -> bytes:
        head = (
            f"{method} {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {self.token}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        for _ in range(ATTEMPTS):
            try:
                self._streams = self._streams or await asyncio.open_connection(
                    "127.0.0.1", self.port
                )
                reader, writer = self._streams
                writer.write(head.encode() + body)
                lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                answer = await reader.readexactly(int(lines.split("content-length:")[1].split()[0]))
            except (OSError, asyncio.IncompleteReadError):
                self._streams = None
                await asyncio.sleep(0.2)
                continue
            if not lines.startswith("http/1.1 200"):
                raise RuntimeError(answer.decode())
            self._head = lines
            return answer
        raise TimeoutError(f"no answer on port {self.port}")

    def header(self, name: str) -> str:
        """Return a header of the last answer, in lower case, or nothing."""
        return self._head.partition(f"\n{name.lower()}: ")[2].partition("\r")[0]

    async def head(self, least: int = 0) -> Base:
        """Return the version to train on, once its number has reached `least`."""
        while True:
            answer = json.loads(await self.call("POST", "/v1/sync", b"{}"))
            found = answer["offers"].get("t", {}).get("standing", {}).get("head")
            if found and found["number"] >= least:
                return Base(**found)
            await self.call("GET", f"/v1/news?after={answer['revision']}&wait_s=30")

    async def send(self, base: Base, floats: int = FLOATS) -> None:
        self.sequence += 1
        update = Update(base=base, weight=1, sequence=self.sequence)
        body = payload.pack(update, {"w": np.full(floats, self.number, np.float32)})
        await self.call("POST", "/v1/tasks/t/updates", body)


@contextmanager
def fleet_of(
    regions: int,
    count: int,
    floats: int = FLOATS,
    database_url: str = "",
    model: dict | None = None,
    **merge: object,
) -> Iterator[tuple[Stack, list[Gateway]]]:
    with tempfile.TemporaryDirectory() as name:
        folder, ports = Path(name), iter(free_ports(1 + regions) + [1] * count)
        nodes = plan.tiers(regions, [[]] * count, ports, 1)
        for region in nodes[1 : 1 + regions]:
            region.config["parent"] = {"every_s": 0, "max_retry_s": 1}
        if database_url:
            nodes[0].config["database_url"] = database_url
        provision.write_folder(folder, nodes)
        gateways = [
            Gateway(
                node.parent.port, (folder / f"secrets/{node.name}.token").read_text().strip(), n
            )
            for n, node in enumerate(nodes[1 + regions :])
        ]
        with Stack(folder, nodes[: 1 + regions]) as stack:
            stack.start()
            task = {"name": "t", "model": model or {"kind": "tensors"}, "merge": merge}
            first = ModelFile(ModelDescription(model=task["model"]), {"w": np.zeros(floats, "f4")})
            stack.client().create_task(task, first.to_bytes())
            yield stack, gateways


def usage(stack: Stack, name: str) -> dict[str, float]:
    process = Path("/proc", str(stack.processes[name].pid))
    ticks = (process / "stat").read_text().split()
    files = [path for path in (stack.folder / "data" / name).rglob("*") if path.is_file()]
    return {
        "cpu_s": (int(ticks[13]) + int(ticks[14])) / 100,
        "rss_mb": int(ticks[23]) * 4096 / 1e6,
        "peak_mb": peak_rss_mb(stack.processes[name].pid),
        "descriptors": len(list((process / "fd").iterdir())),
        "database_mb": sum(path.stat().st_size for path in files) / 1e6,
    }


async def intake(each: int = 50) -> dict:
    """Measure intake: 100 gateways send to one region as fast as it answers.

    One more never does, so none merge.
    """
    with fleet_of(1, 101) as (stack, gateways):
        base = await gateways.pop().head()

        async def flood(gateway: Gateway) -> None:
            for _ in range(each):
                await gateway.send(base)

        start, before = time.perf_counter(), usage(stack, "region-1")["cpu_s"]
        await asyncio.gather(*map(flood, gateways))
        updates = each * len(gateways)
        return {
            "updates_per_s": updates / (time.perf_counter() - start),
            "server_cpu_ms_each": 1e3 * (usage(stack, "region-1")["cpu_s"] - before) / updates,
        }


async def fleet(rounds: int = 3) -> dict:
    """Measure rounds of 1,000 gateways in 10 regions.

    Before the last round every region is killed and restarted.
    """
    with fleet_of(10, 1000, rule="fedavg") as (stack, gateways):
        regions, durations_s = list(stack.nodes)[1:], []

        async def work(gateway: Gateway, number: int) -> None:
            await gateway.send(await gateway.head(number))

        for number in range(rounds):
            if outage := number == rounds - 1:
                for name in regions:
                    stack.stop(name, kill=True)
            start = time.perf_counter()
            restart = asyncio.to_thread(stack.start, *regions) if outage else asyncio.sleep(0)
            await asyncio.gather(restart, *(work(gateway, number) for gateway in gateways))
            await gateways[0].head(number + 1)
            durations_s.append(time.perf_counter() - start)
        counted = sum(len(version["shares"]) for version in stack.client().versions("t"))
        model = stack.client().model("t", "latest").tensors["w"]
        return {
            "round_s": durations_s[-2],
            "round_after_outage_s": durations_s[-1],
            "lost": rounds * len(gateways) - counted,
            "error": float(np.abs(model - rounds * np.mean(range(len(gateways)))).max()),
        }


async def soak(merges: int = 10_000) -> dict:
    """Measure a long run in which the cloud merges every update of 5 gateways."""
    with fleet_of(0, 5, quorum=1) as (stack, gateways):
        marks, durations_s = {}, []
        for number in range(merges):
            gateway, start = gateways[number % len(gateways)], time.perf_counter()
            await gateway.send(await gateway.head(number))
            durations_s.append(time.perf_counter() - start)
            if number + 1 in (merges // 5, merges):
                recent_ms = 1e3 * statistics.median(durations_s[-merges // 20 :])
                marks[number + 1] = usage(stack, "cloud") | {"merge_ms": recent_ms}
        return marks


async def memory(rounds: int = 2) -> dict:
    """Measure the cloud's peak memory as every gateway at once fetches a large model and sends an
    update.
    """

    async def work(gateway: Gateway, number: int) -> None:
        base = await gateway.head(number)
        await gateway.call("GET", f"/v1/tasks/t/parts/{base.hash}")
        await gateway.send(base, LARGE_FLOATS)

    peaks_mb = {}
    for count in (10, 50):
        with fleet_of(0, count, LARGE_FLOATS) as (stack, gateways):
            for number in range(rounds):
                await asyncio.gather(*(work(gateway, number) for gateway in gateways))
            await gateways[0].head(rounds)
            peaks_mb[count] = usage(stack, "cloud")["peak_mb"]
    return peaks_mb


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (intake, fleet, soak, memory)}
    print(json.dumps({name: asyncio.run(jobs[name]()) for name in sys.argv[1:] or jobs}))
