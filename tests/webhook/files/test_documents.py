import io
import json
import subprocess
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from webhook.errors import InputError
from webhook.files import scalars, syntax
from webhook.files.documents import decode, normalised, read_documents
from webhook.policy.model.objects import Node, Pod, PriorityClass

POD = "kind: Pod\nmetadata:\n  name: é\n"
JSON = '{"kind": "Pod"}'


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        (tmp_path / "f").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_documents("f")

    return read


FORMS = {
    "an empty file": ("", []),
    "helm's empty documents": (f"---\n# Source: x\n---\n{POD}---\n---\n{POD}...\n", [4, 9]),
    "a List": ("kind: List\nitems:\n- kind: Pod\n\n- kind: Pod\n", [3, 5]),
    "a List of nothing": ("kind: List\nitems:\n", []),
    "a List in a List": ("kind: List\nitems:\n- kind: List\n  items:\n  - kind: Pod\n", [5]),
    "a typed list": ("kind: PodList\nitems:\n- metadata: {}\n", [3]),
    "a bare array": ("- kind: Pod\n- kind: Pod\n", [1, 2]),
    "flow style": ("{kind: Pod}", [1]),
    "concatenated JSON": (f"{JSON}{JSON}\n\n{JSON}\n", [1, 1, 3]),
    "JSON between markers": (f"{JSON}\n---\n{JSON}", [1, 3]),
    "a JSON list": ('{\n\t"items": [\n{"a": 1},\n\n{"a": 1}], "kind": "PodList"}', [3, 5]),
    "a JSON List in a List": (
        f'{{"kind": "List", "items": [\n{{"kind": "List", "items": [{JSON}]}}]}}',
        [2],
    ),
    "a JSON array": (f"[\n{JSON},\n{JSON}]", [2, 3]),
    "brackets in JSON strings": ('[{"kind": "Pod", "a": "}\\"{[\\\\"},\n{"kind": "Pod"}]', [1, 2]),
    "an anchor of an earlier document": ("&a {kind: Pod}\n---\n- *a", [1, 1]),
    "joined files, each with a BOM": (f"\ufeff{POD}\ufeff---\n{POD}", [1, 5]),
}


@pytest.mark.parametrize(("text", "lines"), FORMS.values(), ids=FORMS)
def test_forms(read, text, lines):
    assert [(d.body["kind"], d.where) for d in read(text)] == [("Pod", f"f:{n}") for n in lines]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encodings_with_crlf(read, encoding):
    (document,) = read(POD.replace("\n", "\r\n").encode(encoding))
    assert document.body == {"kind": "Pod", "metadata": {"name": "é"}}


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(POD.encode())))
    assert [d.where for d in read_documents("-")] == ["<stdin>:1"]


def test_a_kind_that_only_ends_in_list_is_an_object(read):
    assert [d.body["kind"] for d in read("kind: AllowList")] == ["AllowList"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(150))
UNREADABLE = {
    "a missing ---": (POD + POD, "f:4: the key 'kind' is given twice"),
    "a JSON key twice": ('{"kind": "Pod",\n"a": {"b": 1, "b": 2}}', "f:2: the key 'b' is given"),
    "an alias bomb": (BOMB, r"f:\d+: aliases expand"),
    "an alias of itself": ("a: &a [*a]", r"f:1: the alias \*a"),
    "an alias of nothing": ("a: 1\nb: *b", "f:2: .* undefined alias 'b'"),
    "deep YAML": ("a: " + "[" * 200, "f:1: nested more than"),
    "bottomless YAML": ("a: " + "[" * 100_000, "f:1: .*nest"),
    "deep through aliases": (CHAIN, r"f:\d+: nested more than"),
    "deep JSON": ('{"a":' * 200 + "1" + "}" * 200, "f:1: nested more than"),
    "bottomless JSON": ('{"a":' * 100_000, "f:1: nested more than"),
    "plain text": (f"{POD}---\nhello", "f:5: not a Kubernetes object: 'hello'"),
    "no kind": ("kind: List\nitems:\n- metadata: {}", "f:3: .* it has no kind"),
    "a kind that is no name": ("kind: [Pod]", "f:1: .* its kind is a list"),
    "items that are no list": ("kind: List\nitems: 3", "f:1: items is 3"),
    "a List in capitals": ("kind: LIST\nitems: []", 'f:1: .* "LIST". Write kind: List'),
    "a misspelt typed list": ("kind: Pods\nitems: [{}]", "f:1: it has items, but its kind"),
    "a List's items in capitals": ("kind: List\nItems: []", "f:1: the List has no key items"),
    "a Markdown fence": (f"```yaml\n{POD}```\n", "f:1: .* Line 1 is a Markdown fence"),
    "a fence of tildes": (f"~~~\n{POD}~~~\n", "f:2: .* Line 1 is a Markdown fence"),
    "half a fence after JSON": (f"{JSON}\n```", "f:2: .* Line 2 is a Markdown fence"),
    "indented with no-break spaces": (POD.replace("  ", "\xa0 "), r"f:3: .* space \(U\+00A0\)"),
    "a no-break space after a dash": ("kind: X\na:\n-\xa0b: 1", "f:3: .* Line 3 has a no-break"),
    "one after a colon": ("kind:\xa0Pod", "f:1: .* Line 1 has a no-break space"),
    "one in JSON": ('{"kind":\xa0"Pod"\xa0}', "f:1: .* Line 1 has a no-break space"),
    "a comment in JSON": ('{\n// a pod\n"kind": "Pod"}', "f:2: not valid JSON: .* no comments"),
    "a zero-width space": (POD.replace("name", "\u200bname"), "f:3: .* a zero width space"),
    "a template": ("kind: Pod\na: {{ .Values.a }}", "f:2: .* unrendered"),
    "a tab": ("a:\n\tb: 1", "f:2: .* not tabs"),
    "an open quote": ('a: 1\nb: "x\n', "f:3: not valid YAML: .* from line 2"),
    "cut-off JSON": ('{"kind": "Pod",\n"a": [1', "f:2: not valid JSON"),
    "a Python tag": ("a: !!python/name:len x", "f:1: the tag"),
    "a merge of text": ("a: {<<: x}", "f:1: << merges maps"),
    "Latin-1": (POD.encode("latin-1"), "f:3: not UTF-8"),
    "a control character": (f"{POD}a: \x1b[0m", "f:4: not valid YAML"),
}


@pytest.mark.parametrize(("content", "message"), UNREADABLE.values(), ids=UNREADABLE)
def test_unreadable(read, content, message):
    with pytest.raises(InputError, match=f"^{message}"):
        read(content)


def test_a_missing_file_and_a_folder(tmp_path):
    for path, cause in (tmp_path / "none", "No such file"), (tmp_path, "Is a directory"):
        with pytest.raises(InputError, match=f"{path}: cannot be read: {cause}"):
            read_documents(str(path))


NORMALISED = {
    "quantities keep their digits": (
        "limits: {a: 0.10000000000000000001, b: 1e3, c: 2, d: 0x10, e: 1_000, f: 8Gi, g: }",
        {
            "limits": {
                "a": "0.10000000000000000001",
                **{"b": "1e3", "c": "2", "d": "16", "e": "1000", "f": "8Gi"},
            }
        },
    ),
    "other scalars keep their type": (
        "a: [1, 0644, 1.50, yes, Off, '1', !!str 1, 12:30, 2026-01-02T03:04:05Z, 1e999]",
        {"a": [1, 420, 1.5, True, False, "1", "1", "12:30", "2026-01-02T03:04:05Z", "1e999"]},
    ),
    "nulls": ("a:\nb: [~]\nlabels: {c: }", {"b": [], "labels": {"c": ""}}),
    "no-break spaces and fences that are meant": (
        "a b\xa0c: Note:\xa0x\nd: |\n  ```\n  \xa0e: 1\n",
        {"a b\xa0c": "Note:\xa0x", "d": "```\n\xa0e: 1\n"},
    ),
    "keys are text": ("a: {1.10: x, on: x}", {"a": {"1.10": "x", "on": "x"}}),
    "own keys win, then the first merged": (
        "a: &a {p: 1, q: 1}\nb: {p: 2, <<: [*a, {q: 3, r: 3}]}",
        {"a": {"p": 1, "q": 1}, "b": {"p": 2, "q": 1, "r": 3}},
    ),
    "an anchor defined again": ("a: [&a 1, *a, &a 2, *a]", {"a": [1, 1, 2, 2]}),
    "one anchor in two roles": (
        "a: &a {p: 1}\nlimits: *a",
        {"a": {"p": 1}, "limits": {"p": "1"}},
    ),
}


@pytest.mark.parametrize(("text", "want"), NORMALISED.values(), ids=NORMALISED)
def test_normalised(read, text, want):
    (document,) = read(f"kind: X\n{text}")
    assert json.dumps(normalised(document)) == json.dumps({"kind": "X", **want})


def test_json_keeps_digits_and_mends_half_characters(read):
    (document,) = read(r'{"kind": "X", "hard": {"a": 0.10}, "b": "\ud800 \ud83d\ude00 \\ud800"}')
    assert normalised(document) == {"kind": "X", "hard": {"a": "0.10"}, "b": "\ufffd 😀 \\ud800"}


MISMATCHES = {
    "an annotation": ("metadata: {annotations: {a/b: 12.10}}", "annotations['a/b']: 12.10 is"),
    "a label": ("metadata: {labels: {a: yes}}", 'Quote it: "yes"'),
    "a variable": ("spec: {containers: [{env: [{value: 1}]}]}", "spec.containers[0].env[0].value"),
    "a selector": ("spec: {nodeSelector: {a: true}}", 'Quote it: "true"'),
    "affinity": ("a: {matchExpressions: [{values: [8]}]}", "values[0]: 8 is not a string"),
    "a quantity": ("spec: {overhead: {cpu: on}}", "spec.overhead.cpu: on is not a quantity"),
    "a map that a no-break space made text": ("spec:\n  a:\xa0b", "Line 3 has a no-break space"),
    "a name and a no-break space": ("metadata: {namespace: a\xa0}", 'namespace: "a\\u00a0" has a'),
    "a map for a list": ("spec: {containers: {}}", "spec.containers: expected array, got object"),
}


@pytest.mark.parametrize(("text", "message"), MISMATCHES.values(), ids=MISMATCHES)
def test_mismatches(read, text, message):
    (document,) = read(f"kind: Pod\n{text}")
    with pytest.raises(InputError, match=r"^f:1: ") as caught:
        decode(document, Pod)
    assert message in str(caught.value)


def test_a_snapshot_is_taken_as_written(read):
    node, priority = read(
        "kind: Node\nmetadata: {name: 7, labels: {a: 12.10, b: on, c: 010}}\n"
        "status: {capacity: {cpu: 8}, conditions: [{status: True}]}\n"
        "---\nkind: PriorityClass\nvalue: 5"
    )
    got = decode(node, Node, lenient=True)
    assert (got.metadata.name, got.metadata.labels) == ("7", {"a": "12.10", "b": "on", "c": "010"})
    assert (got.status.capacity, got.status.conditions[0].status) == ({"cpu": "8"}, "True")
    assert decode(priority, PriorityClass, lenient=True).value == 5


WORDS = st.text("ab<: -#'\"\\\né", max_size=5)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(VALUES, st.sampled_from([json.dumps, yaml.safe_dump]))
def test_reads_what_other_libraries_write(value, dump):
    ((parsed, _),) = syntax.parse(dump({"items": value}), "f")
    assert scalars.plain(parsed) == {"items": value}


PIECES = [*"{}[],:-&*!|>#'\"\n\t a1", '{"a":', '"items":', "<<: ", "---\n", "? ", "\\u", "0x_"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_json_or_an_input_error(text):
    try:
        found = syntax.parse(text, "f")
    except InputError as error:
        message = str(error)
        assert message.startswith("f:")
    else:
        assert json.dumps([scalars.plain(value) for value, _ in found], allow_nan=False)


def test_reading_files_loads_no_client():
    code = "import sys, webhook.files.documents, webhook.files.config_file; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"aiohttp", "kubernetes", "yaml"} & set(loaded) == {"yaml"}
