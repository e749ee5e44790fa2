"""One `gpugate webhook` process, in the place of one pod of the shipped Deployment."""

import json
import signal
from contextlib import closing
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from gpugate.demo.api import UNREACHABLE, Object
from gpugate.demo.balancer import Balancer
from gpugate.demo.processes import Process


class Replica:
    def __init__(self, process: Process, port: int, metrics_port: int, balancer: Balancer) -> None:
        self.process, self.port, self.metrics_port = process, port, metrics_port
        self.name = process.name
        self.frozen = False
        self._balancer = balancer
        balancer.add(port, metrics_port)

    @property
    def in_service(self) -> bool:
        return self.port in self._balancer.ready

    def wait_ready(self) -> None:
        self.process.wait_until(lambda: self.in_service)

    def kill(self) -> None:
        self.process.kill()
        self.frozen = False
        self._balancer.remove(self.port)

    def stop(self) -> int:
        """End it as the kubelet would, and return its exit status."""
        status = self.process.terminate()
        self._balancer.remove(self.port)
        return status

    def restart(self) -> None:
        """Kill it if it runs, start it on the same ports, and wait until it is ready."""
        self.kill()
        self.process.start()
        self._balancer.add(self.port, self.metrics_port)
        self.wait_ready()

    def freeze(self, *, cut: bool = False) -> None:
        """SIGSTOP. Requests on its open connections hang, unless `cut` closes those at once."""
        self.process.send(signal.SIGSTOP)
        self.frozen = True
        if cut:
            self._balancer.add(self.port, self.metrics_port)  # Unready until its next answer.
            self._balancer.cut(self.port)

    def resume(self) -> None:
        self.process.send(signal.SIGCONT)
        self.frozen = False

    def get(self, path: str) -> tuple[int, str]:
        """Status and text from the metrics port; the status is 0 if nothing answers."""
        with closing(HTTPConnection("127.0.0.1", self.metrics_port, timeout=10)) as connection:
            try:
                connection.request("GET", path)
                response = connection.getresponse()
                return response.status, response.read().decode()
            except UNREACHABLE as error:
                return 0, str(error)

    def metric(self, name: str, **labels: str) -> float | None:
        """The sum of the samples with this name and these labels, or None if there is none."""
        status, text = self.get("/metrics")
        values = [
            sample.value
            for family in text_string_to_metric_families(text if status == 200 else "")
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def logs(self) -> list[Object]:
        """Its JSON log lines. `process.log()` has the whole text."""
        lines = self.process.log().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line[0] == "{" and line.endswith("}\n")]
