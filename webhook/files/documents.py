"""Kubernetes objects from files, as the API server would have received them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from common import pasted
from webhook.errors import InputError
from webhook.files import scalars, syntax
from webhook.files.scalars import Spelled
from webhook.policy.model import schema
from webhook.policy.model.value import quote

T = TypeVar("T")

_QUANTITY_MAPS = frozenset(
    {"requests", "limits", "capacity", "allocatable", "overhead", "podFixed", "hard", "used"}
    | {"capability", "allocatedResources"}
)
_TEXT_MAPS = frozenset({"labels", "annotations", "nodeSelector", "matchLabels"})
# (the field that holds it, the field): text that is easily left unquoted.
_TEXT_FIELDS = frozenset(
    {("env", "value"), ("tolerations", "value"), ("taints", "value"), ("conditions", "status")}
    | {("matchExpressions", "values"), ("matchFields", "values")}
    | {("metadata", key) for key in ("name", "namespace", "uid", "resourceVersion")}
)

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Document:
    """`body` is as written, so it may hold nulls and `Spelled` scalars: see `normalised`."""

    body: dict[str, Any]
    source: str
    line: int
    # What else may be wrong with the file: see `pasted.hint`.
    hint: str | None = None

    @property
    def where(self) -> str:
        return f"{self.source}:{self.line}"

    def error(self, cause: object) -> InputError:
        return InputError(pasted.with_hint(f"{self.where}: {cause}", self.hint))


def read_documents(path: str) -> list[Document]:
    """Every object in a file, or in standard input for "-", with lists flattened."""
    return parse_documents(syntax.read_text(path), syntax.source_name(path))


def parse_documents(text: str, source: str) -> list[Document]:
    hint = pasted.hint(text)
    return [
        document
        for value, line in syntax.parse(text, source)
        for document in _objects(value, Document({}, source, line, hint))
    ]


def _objects(value: object, parent: Document) -> Iterator[Document]:
    """`parent` has the place, and what a PodList implies for its items: kind and apiVersion."""
    items = value
    if isinstance(value, dict):
        line = value.line if isinstance(value, syntax.Map) else parent.line
        body = value if value.get("kind") else {**value, **parent.body}
        document = Document(body, parent.source, line, parent.hint)
        if not _is_list(document):
            yield document
            return
        items, implied = body["items"], {"kind": body["kind"].removesuffix("List")}
        if "apiVersion" in body:
            implied["apiVersion"] = body["apiVersion"]
        parent = replace(document, body=implied)
    elif not isinstance(value, list):
        raise parent.error(f"not a Kubernetes object: {scalars.describe(value)}")
    for item in items if isinstance(items, list) else ():
        if item is not None and item != {}:
            yield from _objects(item, parent)


def _is_list(document: Document) -> bool:
    """Refuses a misspelt list, which would be skipped with all that it holds."""
    kind, items = document.body.get("kind"), document.body.get("items")
    if not kind or not isinstance(kind, str):
        cause = f"its kind is {scalars.describe(kind)}" if kind else "it has no kind"
        raise document.error(f"not a Kubernetes object: {cause}")
    if not kind.endswith("List"):
        if isinstance(items, list):
            raise document.error(f"it has items, but its kind is {quote(kind)}. Write kind: List")
        return False
    if "items" not in document.body:
        if kind == "List":
            raise document.error("the List has no key items")
        return False
    if not isinstance(items, list | None):
        raise document.error(f"items is {scalars.describe(items)}, not a list")
    return True


def decode(document: Document, type: type[T], *, lenient: bool = False) -> T:
    """The object as a `type`. See `normalised` for `lenient`."""
    meta = document.body.get("metadata")
    for key in "name", "namespace":
        name = meta.get(key) if isinstance(meta, dict) else None
        if isinstance(name, str) and pasted.has_stray_space(name):
            raise document.error(f"metadata.{key}: {quote(name)} has a stray space")
    try:
        return cast("T", schema.convert(normalised(document, lenient=lenient), type))
    except ValueError as error:
        raise document.error(error) from None


def normalised(document: Document, *, lenient: bool = False) -> dict[str, Any]:
    """A copy in JSON's own types, without nulls, and with quantities as strings.

    A number or boolean where text belongs is refused, as by kubectl, or if `lenient` taken as
    it was written.
    """

    def clean(value: Any, holder: str, key: str, path: Path) -> Any:
        if isinstance(value, dict):
            return {
                name: item if isinstance(item, str) else clean(item, key, name, (*path, name))
                for name, item in value.items()
                if item is not None or key in _TEXT_MAPS
            }
        if isinstance(value, list):
            # A claim's `requests` is a list, and holds no quantities.
            return [
                clean(item, holder, "" if key in _QUANTITY_MAPS else key, (*path, index))
                for index, item in enumerate(value)
                if item is not None or (holder, key) in _TEXT_FIELDS
            ]
        if value is None or isinstance(value, str):
            return value or ""
        if holder in _TEXT_MAPS or (holder, key) in _TEXT_FIELDS:
            text = scalars.written(value)
            if lenient:
                return text
            cause = f'{text} is not a string, and Kubernetes refuses it. Quote it: "{text}"'
            raise document.error(f"{_show(path)}: {cause}")
        meant = value.value if isinstance(value, Spelled) else value
        if holder not in _QUANTITY_MAPS:
            return meant
        if isinstance(meant, bool):
            cause = f"{scalars.written(value)} is not a quantity such as 2, 0.5 or 8Gi"
            raise document.error(f"{_show(path)}: {cause}")
        return str(meant) if isinstance(meant, int) else scalars.written(value).replace("_", "")

    body: dict[str, Any] = clean(document.body, "", "", ())
    return body


def _show(path: Path) -> str:
    steps = (f".{step}" if str(step).isidentifier() else f"[{step!r}]" for step in path)
    return "".join(steps).removeprefix(".")
