"""A CSV trace as a spreadsheet saves it gives the same result, or a message with its line."""

import pytest

from tests.webhook.policy.build import sliced

NODES = [sliced("t4", 1, 4)]
CLEAN = """\
name,namespace,submit,duration,gpus,gpu_type,cpu,memory
a,team,0,90.5,0.5,"T4,L4",1.5,8Gi
b,team,30,1200,0.75,,500m,
"""
SEMICOLONS = """\
name;namespace;submit;duration;gpus;gpu_type;cpu;memory
a;team;0;90,5;0,5;T4,L4;1,5;8Gi
b;team;30;1200,00;0,75;;500m;
"""


def dated(first, second):
    return CLEAN.replace("team,0,", f"team,{first},").replace("team,30,", f"team,{second},")


SAME = {
    "a byte order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "Windows' line ends": CLEAN.replace("\n", "\r\n"),
    "the old Mac's line ends": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": SEMICOLONS,
    "a quoted decimal comma": CLEAN.replace("0.75", '"0,75"'),
    "Excel's line that names the delimiter": "sep=;\n" + SEMICOLONS,
    "a title and blank rows": "Pods of March,,\n\n" + CLEAN.replace("\nb", "\n,,,,\n\nb") + ",,\n",
    "headers as people write them": CLEAN.replace("name,n", "Name, N").replace("_type", " Type"),
    "a namespace with a capital": CLEAN.replace("a,team", "a,Team"),
    "an empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "another order": "gpus,duration,submit,namespace,name\n.5,90.5,0,team,a\n.75,1.2E+03,30,team,b",
    "two files joined": CLEAN.replace("\nb", "\n\ufeff" + CLEAN.splitlines()[0] + "\nb"),
    "RFC 3339": dated("2026-03-02T09:14:07Z", "2026-03-02T10:14:37+01:00"),
    "times without a zone": dated("2026-03-02 09:14:07", "2026-03-02 09:14:37"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME.keys())
def test_it_gives_the_same_result(simulator, text):
    report = simulator.report(text, NODES)
    assert [(pod["start"], pod["end"]) for pod in report["pods"]] == [(0, 90.5), (90.5, 1290.5)]
    assert report == simulator.report(CLEAN, NODES)


REFUSED = {
    "nothing": ("", "1: not a trace"),
    "no header": (CLEAN.partition("\n")[2], "1: not a trace"),
    "no rows": (CLEAN.partition("\n")[0], "1: no pod follows"),
    "a missing column": (CLEAN.replace("duration", "end"), "1: the header has no column duration"),
    "a misspelt column": (CLEAN.replace("gpu_type", "gpu_types"), "Did you mean gpu_type?"),
    "a column twice": (CLEAN.replace("cpu", "GPUs"), "1: the header has the column gpus twice"),
    "another encoding": (CLEAN.replace("b,", "é,").encode("cp1252"), "3: not UTF-8 text"),
    "a bare decimal comma": (CLEAN.replace("0.75", "0,75"), "3: the row has 9 cells"),
    "an open quote": (CLEAN.replace('L4"', "L4"), "2: not CSV"),
    "an empty cell": (CLEAN.replace("1200", ""), "3: duration is empty"),
    "thousands": (CLEAN.replace("1200", '"1,200"'), '3: duration: "1,200" may have a thousands'),
    "German thousands": (SEMICOLONS.replace("1200,00", "1.200"), '3: duration: "1.200" may have'),
    "a duration as a time": (CLEAN.replace("1200", "0:20:00"), '3: duration: "0:20:00" is not a'),
    "minutes": (CLEAN.replace("1200", "20m"), '3: duration: "20m" is not a number of seconds'),
    "a negative duration": (CLEAN.replace("1200", "-1"), '3: duration: "-1" is negative'),
    "an endless duration": (CLEAN.replace("1200", "1e30"), "is more than 1,000,000,000 seconds"),
    "a local date": (dated("3/2/2026 9:14", "3/2/2026 9:15"), '2: submit: "3/2/2026 9:14" is not'),
    "no such day": (dated("2026-02-30T09:00:00Z", 0), '2: submit: "2026-02-30T09:00:00Z" is not'),
    "milliseconds": (dated(1772442847000, 0), "Is it in milliseconds?"),
    "dates and seconds": (dated("2026-03-02T09:14:07Z", 30), "3: submit is a number of seconds,"),
    "a percentage": (CLEAN.replace("0.75", "75%"), '3: gpus: "75%" is not a count'),
    "one and a half GPUs": (CLEAN.replace("0.75", "1.5"), '3: gpus: "1.5" is neither'),
    "gigabytes": (CLEAN.replace("8Gi", "8GB"), '2: memory: "8GB" is not a number: write 8Gi'),
    "memory without a unit": (CLEAN.replace("8Gi", "8"), '2: memory: "8" is less than 1Mi'),
    "a fraction and memory": (CLEAN.replace(",memory", ",gpu_memory"), "2: gpus is a fraction"),
}


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=REFUSED.keys())
def test_it_is_refused_with_the_cause(simulator, text, cause):
    error = simulator.error(text, NODES)
    assert error.startswith("trace.csv:")
    assert cause in error


def test_a_further_column_is_named_and_left_out(simulator):
    result = simulator.run(CLEAN.replace("cpu", "owner"), NODES)
    assert result.exit_code == 0
    assert 'trace.csv:1: these columns are not read: "owner"' in result.stderr
