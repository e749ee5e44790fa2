"""Asks the webhook for one namespace's view, for a caller who may not read the whole cluster."""

import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from gpugate import installed
from gpugate.inspection import reading
from gpugate.options import Origin
from webhook.cache import sources
from webhook.errors import InputError
from webhook.kube import wire
from webhook.kube.api import Api, ApiError, tolerating
from webhook.kube.listing import raw_pages
from webhook.tenants import protocol
from webhook.tenants.protocol import Conditions, Question, Topic

T = TypeVar("T")

# How many pods a question names as proof. One is enough, but some may end meanwhile.
PROOF_PODS = 20
# Longer than the API server waits for the webhook.
ANSWER_SECONDS = 15.0
TRIES = 3


class NoView(InputError):
    """The webhook could not be asked, or has not answered."""

    def __init__(self, namespace: str, cause: object) -> None:
        super().__init__(
            f"you may not read the whole cluster (ClusterRole gpugate-view), and there is no view "
            f"of namespace {namespace}: {cause}"
        )
        self.cause = cause


class Told(NamedTuple, Generic[T]):
    found: T
    namespace: str
    conditions: Conditions
    # The time from asking to the answer, which the answer cannot be older than.
    seconds: float

    @property
    def age(self) -> str:
        if self.conditions.stale:
            return f"of unknown age, for the webhook is behind the cluster: {self.conditions.stale}"
        return f"at most {math.ceil(self.seconds)}s old"

    def heading(self, age: str | None = None) -> str:
        hidden = "Other namespaces' pods count, and are not shown"
        return f"this is the view of namespace {self.namespace}, {age or self.age}. {hidden}"

    @property
    def usage_notes(self) -> list[str]:
        unread = dict.fromkeys(self.conditions.unread, "the webhook cannot read it now")
        return reading.usage_notes(unread, homed=self.conditions.homed)


class Asker(NamedTuple):
    api: Api
    namespace: str

    async def ask(self, topic: Topic, found: type[T], **fields: Any) -> Told[T]:
        """`fields` are those of the `Question`."""
        started = time.monotonic()
        for _ in range(TRIES):
            try:
                question = Question(protocol.VERSION, await self._proof(), **fields)
                data = await self._send(topic, protocol.pack_question(question))
            except ApiError as error:
                raise NoView(self.namespace, _cause(error)) from None
            if not (answer := protocol.unpack_answer(data, found)).ask_again:
                break
        if answer.bad_input:
            raise InputError(answer.bad_input)
        if answer.found is None:
            raise NoView(self.namespace, answer.error)
        return Told(answer.found, self.namespace, answer.conditions, time.monotonic() - started)

    async def pods(self, type: type[T], **params: str) -> AsyncGenerator[list[T], None]:
        """The namespace's unfinished pods, a page at a time."""
        path = f"/api/v1/namespaces/{self.namespace}/pods"
        async with aclosing(raw_pages(self.api, path, sources.PODS.params | params)) as pages:
            async for page in pages:
                yield [wire.decode(item, type) for item in page.items or ()]

    async def _proof(self) -> list[tuple[str, str]]:
        async with aclosing(self.pods(sources.Bare, limit=str(PROOF_PODS))) as pages:
            async for pods in pages:
                if pods:
                    return [(pod.metadata.name, pod.metadata.uid) for pod in pods]
        return []

    async def _send(self, topic: Topic, question: bytes) -> bytes:
        body = {
            "metadata": {"generateName": "gpugate-question-", "labels": {protocol.LABEL: topic}},
            "binaryData": {protocol.QUESTION: question},
        }
        path, dry_run = f"/api/v1/namespaces/{self.namespace}/configmaps", {"dryRun": "All"}
        reply = await self.api.request(
            "POST", path, params=dry_run, body=body, timeout=ANSWER_SECONDS
        )
        if answer := wire.decode(reply, protocol.Carrier).binary_data.get(protocol.ANSWER):
            return answer
        cause = "it is turned off (the chart's tenantView.enabled), or gpugate is absent or too old"
        raise NoView(self.namespace, cause)


def _cause(error: ApiError) -> str:
    if error.status >= 500:
        return f"the webhook does not answer: {error}"
    if '" cannot ' in str(error):  # RBAC's words. A quota or a policy has others.
        return (
            "asking for it takes the rights to list its pods and to create a ConfigMap there, as a "
            f"dry run. The role edit has both. Name your namespace with -n. {error}"
        )
    return f"the question, which is the dry run of a ConfigMap, has failed: {error}"


async def asker(origin: Origin, api: Api, namespace: str | None, guess: str | None = None) -> Asker:
    """For this namespace; or else for the first likely one in which the caller may ask."""
    namespace = namespace or await _own_namespace(api, guess)
    if origin.snapshots or origin.config_file:
        raise NoView(namespace, "it cannot be combined with --cluster or --config")
    return Asker(api, installed.checked_name("namespace", namespace))


def run(
    origin: Origin,
    namespace: str | None,
    work: Callable[[Asker], Awaitable[T]],
    guess: str | None = None,
) -> T:
    async def with_asker(api: Api) -> T:
        return await work(await asker(origin, api, namespace, guess))

    return origin.with_api(with_asker)


async def _own_namespace(api: Api, guess: str | None) -> str:
    """A ServiceAccount's kubeconfig often names no namespace, but its user name does."""
    for each in filter(None, (guess, api.namespace)):
        if await installed.may(api, "create", "", "configmaps", each):
            return each
    with tolerating(403, 404):
        path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        review = msgspec.json.decode(await api.request("POST", path, body={}))
        user: str = review["status"]["userInfo"]["username"]
        if user.startswith("system:serviceaccount:"):
            return user.split(":")[2]
    return api.namespace
