"""Runs `gpugate simulate` on objects and rows that a test gives."""

import json

from click.testing import CliRunner

from gpugate.cli import main

COLUMNS = ("name", "namespace", "submit", "duration", "gpus")


def row(name, submit=0, duration=100, gpus=1, namespace="team", **more):
    return dict(zip(COLUMNS, (name, namespace, submit, duration, gpus), strict=True)) | more


def as_csv(rows):
    columns = list(dict.fromkeys(key for each in rows for key in each))
    lines = [columns, *([str(each.get(key, "")) for key in columns] for each in rows)]
    return "".join(",".join(cells) + "\n" for cells in lines)


class Simulator:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, content):
        data = content if isinstance(content, str | bytes) else json.dumps(content)
        (self.folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return str(self.folder / name)

    def run(self, trace, objects, *flags, vs=None, name="trace.csv", **config):
        """`trace` is rows, the file's content, or None for --existing."""
        content = as_csv(trace) if isinstance(trace, list) else trace
        arguments = [
            "simulate",
            "--existing" if trace is None else self.write(name, content),
            f"--cluster={self.write('cluster.json', objects)}",
            f"--config={self.write('config.json', config)}",
            *([f"--vs={self.write('change.json', vs)}"] if vs else []),
            *flags,
        ]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    def report(self, trace, objects, **options):
        result = self.run(trace, objects, "-ojson", **options)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def pods(self, trace, objects, **options):
        return {pod["name"]: pod for pod in self.report(trace, objects, **options)["pods"]}

    def starts(self, trace, objects, **options):
        """When each pod started, or else why it did not."""
        pods = self.pods(trace, objects, **options)
        return {name: pod["reason"] or pod["start"] for name, pod in pods.items()}

    def error(self, trace, objects, **options):
        result = self.run(trace, objects, **options)
        assert (result.exit_code, result.stdout) == (2, "")
        return result.stderr.replace(f"{self.folder}/", "").removeprefix("Error: ").strip()
