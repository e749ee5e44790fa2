import json
import subprocess
import sys

START = "import logging, sys\nfrom webhook import logs\nlogs.setup()\n"


def start(code):
    pipe = subprocess.PIPE
    argv = [sys.executable, "-c", START + code]
    return subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe)


def test_each_entry_is_one_harmless_line_and_all_are_out_at_exit():
    text = "a\nb\x1b[2J\x9b\x7f\u2028é"
    _, written = start(
        f"logging.getLogger('x').info('%s', {text!a}, extra={{'pod': 'p', 'level': 'no'}})\n"
        f"import msgspec; logs.record(msgspec.json.encode({{'message': {text!a}}}))\n"
        "logs.record(b'{}\\n')\n"
        "logging.error('e', exc_info=ValueError('why'), extra={'odd': float('nan')})\n"
        "import warnings; warnings.warn('w')"
    ).communicate()
    lines = written.decode().splitlines()
    assert all(line.isprintable() for line in lines)
    first, decision, empty, failure, warning = map(json.loads, lines)
    assert first.pop("time").endswith("Z")
    assert first == {"level": "info", "logger": "x", "message": text, "pod": "p"}
    assert (decision, empty) == ({"message": text}, {})
    assert (failure["exception"], failure["odd"]) == ("ValueError: why", "nan")
    assert warning["logger"] == "py.warnings"


def test_lines_come_out_while_the_process_runs():
    with start("for line in sys.stdin.buffer: logs.record(line)") as process:
        for line in b"{}\n", b'{"after": "a pause"}\n':
            process.stdin.write(line)
            process.stdin.flush()
            assert process.stderr.readline() == line


def test_an_unread_stderr_blocks_nothing_and_losses_are_counted():
    process = start(
        "for _ in range(30_000): logs.record(b'{\"a\":\"' + b'x' * 1000 + b'\"}')\n"
        "logs.EXIT_SECONDS = 60; print('done', flush=True)"
    )
    assert process.stdout.readline() == b"done\n"
    entries = [json.loads(line) for line in process.communicate()[1].splitlines()]
    kept = sum("a" in entry for entry in entries)
    assert 0 < kept < 10_000
    assert kept + sum(entry.get("dropped", 0) for entry in entries) == 30_000
