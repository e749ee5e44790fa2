"""Questions and answers, as they travel in a ConfigMap. The ends may be of different releases."""

import zlib
from typing import Any, Generic, Literal, TypeVar

import msgspec

from webhook.errors import InputError
from webhook.files.documents import Document
from webhook.policy.model.objects import ApiObject, Metadata
from webhook.policy.query import FlavorUse, PartlyBoundGang, PodName, QueueUse, Report

T = TypeVar("T")

VERSION = 1
# The label's value is the `Topic`, and the two keys are in `binaryData`.
LABEL, QUESTION, ANSWER = "gpugate.io/question", "question", "answer"
# A question as JSON, and compressed. An answer must fit a ConfigMap, which holds 1 MiB.
MAX_JSON_BYTES, MAX_QUESTION_BYTES, MAX_ANSWER_BYTES = 4 * 2**20, 2**19, 1_000_000

Topic = Literal["nodes", "queues", "codes", "why", "check", "existing"]

# Stands for any pod of another namespace, and in a list of holders for all of them.
OTHERS = PodName("", "", None)


class Carrier(ApiObject, frozen=True):
    """The ConfigMap."""

    metadata: Metadata = Metadata()
    binary_data: dict[str, bytes] = {}


class Question(Report, omit_defaults=True):
    version: int
    # The name and uid of some pods of the namespace. See `Tenant.is_proved_by`.
    proof: list[tuple[str, str]] = []
    # For `queues`.
    queue: str | None = None
    # For `codes` and `why`.
    uids: list[str] = []
    # For `check` and `existing`.
    documents: list[Document] = []

    def __post_init__(self) -> None:
        if not all(isinstance(each.body.get("kind"), str) for each in self.documents):
            raise ValueError("a document has no kind")


class Conditions(Report, omit_defaults=True):
    """What the replica knows of itself that bears on its answers."""

    # Why it may be behind the cluster.
    stale: str | None = None
    # Member clusters whose usage it lacks.
    unread: list[str] = []
    homed: bool = False
    warns_only: bool = False
    leaderless: bool = False


class Answer(Report, Generic[T], omit_defaults=True):
    version: int
    found: T | None = None
    conditions: Conditions = msgspec.field(default_factory=Conditions)
    # In place of `found`: what is wrong with the question, or why there is no answer to it.
    bad_input: str | None = None
    error: str | None = None
    # The error is that pods have come or gone since the question's proof was read.
    ask_again: bool = False


class Nodes(Report):
    kinds: list[FlavorUse]
    without_gpus: int


class Queues(Report):
    queues: list[QueueUse]
    partly_bound: list[PartlyBoundGang]


class Checked(Report):
    # Each is a `Result.output()`.
    results: list[dict[str, Any]]
    warnings: list[str]


def pack_question(question: Question) -> bytes:
    text = msgspec.json.encode(question)
    if len(text) > MAX_JSON_BYTES or len(data := zlib.compress(text)) > MAX_QUESTION_BYTES:
        raise _too_large(MAX_JSON_BYTES)
    return data


def unpack_question(data: bytes, most: int) -> Question:
    """No more than `most` bytes are ever decompressed."""
    try:
        if len(text := zlib.decompressobj().decompress(data, most + 1)) > most:
            raise _too_large(most)
        return _decode(text, Question)
    except (zlib.error, ValueError, RecursionError) as error:
        raise InputError(f"the question cannot be read: {error}") from None


def pack_answer(answer: Answer[Any]) -> bytes:
    data = zlib.compress(msgspec.json.encode(answer))
    if len(data) > MAX_ANSWER_BYTES:
        return failure("the answer is larger than 1 MB, compressed. Ask for less at a time")
    return data


def failure(cause: str, *, ask_again: bool = False) -> bytes:
    return pack_answer(Answer(VERSION, error=cause, ask_again=ask_again))


def unpack_answer(data: bytes, found: type[T]) -> Answer[T]:
    try:
        answer: Answer[T] = _decode(zlib.decompress(data), Answer[found])  # type: ignore[valid-type]
    except (zlib.error, ValueError) as error:
        raise InputError(f"the webhook's answer cannot be read: {error}") from None
    _restore_integers(answer)
    return answer


class _Versioned(Report):
    version: int


def _decode(text: bytes, type: type[T]) -> T:
    if (version := msgspec.json.decode(text, type=_Versioned).version) != VERSION:
        raise ValueError(f"it has version {version}. Use the command of the webhook's release")
    return msgspec.json.decode(text, type=type)


def _too_large(most: int) -> InputError:
    limits = f"{most // 1024} KiB as JSON, or {MAX_QUESTION_BYTES // 1024} KiB compressed"
    return InputError(f"the question is larger than {limits}. Ask for less at a time")


def _restore_integers(value: object) -> None:
    """An amount is decoded as a float, and the commands' JSON has 3 where that would give 3.0."""
    if isinstance(value, list):
        for each in value:
            _restore_integers(each)
    elif isinstance(value, Report):
        for name, each in msgspec.structs.asdict(value).items():
            if isinstance(each, float) and each.is_integer():
                setattr(value, name, int(each))
            _restore_integers(each)
