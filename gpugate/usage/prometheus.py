"""Queries against Prometheus' HTTP API, in pieces that stay within its limits."""

import json
import math
import re
import ssl
from base64 import b64encode
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.parse import unquote_to_bytes, urlencode, urlsplit
from urllib.request import Request, urlopen

import msgspec

from webhook.errors import InputError

# A little over Prometheus' own limit of 2 minutes, so that its message comes first.
TIMEOUT_SECONDS = 130
# The words by which a server says that a smaller query might succeed.
_TOO_LARGE = re.compile(r"too many samples|exceeded|query timed out|limit .* violated")
_HINTS = {
    401: "Give a user and password in the URL, or --token-file.",
    403: "These credentials may not query it.",
    404: "Give the address that comes before /api/v1/query, with any path prefix.",
}

Labels = dict[str, str]
# Series with their values by the index of a step. One series may come in several pieces.
Pieces = Iterator[tuple[Labels, dict[int, float]]]


class TooLarge(InputError):
    pass


class _Series(msgspec.Struct):
    metric: Labels
    value: tuple[float, float] | None = None
    values: list[tuple[float, float]] = []


class _Data(msgspec.Struct):
    result: list[_Series]


class _Answer(msgspec.Struct):
    data: _Data
    warnings: list[str] = []


class _Refusal(msgspec.Struct):
    error: str


class Prometheus:
    def __init__(
        self, url: str, headers: Mapping[str, str], ca_file: str | None, match: Labels
    ) -> None:
        # What the server said of its answers, such as that one is partial.
        self.warnings: dict[str, None] = {}
        self.url, basic = _split_credentials(url)
        if basic and "Authorization" in headers:
            raise InputError("give a password in the URL or a token, and not both")
        self._headers = {**headers, **basic}
        self._matchers = [f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in match.items()]
        try:
            self._tls = ssl.create_default_context(cafile=ca_file)
        except ssl.SSLError:
            raise InputError(f"{ca_file}: has no certificate in PEM form") from None
        except OSError as error:
            raise InputError(f"{ca_file}: cannot be read: {error.strerror}") from None

    def select(self, metric: str) -> str:
        """A selector for the metric, narrowed by --match."""
        return f"{metric}{{{','.join(self._matchers)}}}"

    def instant(self, query: str, at: float) -> list[tuple[Labels, float]]:
        found = self._ask("query", query=query, time=f"{at:.3f}")
        return [(s.metric, s.value[1]) for s in found if s.value and math.isfinite(s.value[1])]

    def over(self, query: str, times: range, at_once: int = 200) -> Pieces:
        """Prometheus takes at most 11,000 times at once, and fewer if they need many samples."""
        done = 0
        while piece := times[done : done + at_once]:
            bounds = {"start": piece[0], "end": piece[-1], "step": piece.step}
            try:
                found = self._ask("query_range", query=query, **bounds)
            except TooLarge:
                if len(piece) == 1:
                    raise
                at_once = len(piece) // 2
                continue
            for series in found:
                points = (((round(t) - times.start) // times.step, v) for t, v in series.values)
                valid = range(done, done + len(piece))
                yield series.metric, {i: v for i, v in points if i in valid and math.isfinite(v)}
            done += len(piece)

    def _ask(self, path: str, **parameters: object) -> list[_Series]:
        request = Request(f"{self.url}/api/v1/{path}?{urlencode(parameters)}")
        for name, value in self._headers.items():
            request.add_unredirected_header(name, value)  # A redirect may lead to another host.
        try:
            with urlopen(request, timeout=TIMEOUT_SECONDS, context=self._tls) as response:
                answer = msgspec.json.decode(response.read(), type=_Answer, strict=False)
        except HTTPError as error:
            raise self._refused(error) from None
        except msgspec.DecodeError:
            raise InputError(
                f"{self.url} does not answer as Prometheus does. Is it a login page, or Grafana?"
            ) from None
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            untrusted = isinstance(cause, ssl.SSLCertVerificationError)
            hint = ". For a private CA, give --ca-file." if untrusted else ""
            raise InputError(f"cannot reach {self.url}: {cause}{hint}") from None
        self.warnings |= dict.fromkeys(answer.warnings)
        return answer.data.result

    def _refused(self, error: HTTPError) -> InputError:
        status = f"{self.url} answers {error.code} {error.reason}"
        try:
            with error:
                cause = msgspec.json.decode(error.read(), type=_Refusal).error[:500]
        except (msgspec.DecodeError, OSError, HTTPException, ValueError):
            cause = ""
        said = f"{status}: {cause}" if cause else status
        # A proxy in front of Prometheus may give up before Prometheus does.
        if _TOO_LARGE.search(cause) or error.code == HTTPStatus.GATEWAY_TIMEOUT:
            return TooLarge(f"{said}. The query cannot be made smaller.")
        return InputError(f"{said}. {_HINTS[error.code]}" if error.code in _HINTS else said)


def _split_credentials(url: str) -> tuple[str, dict[str, str]]:
    """The address without a password, so that it can be shown, and the header for that password."""
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in parts.path + parts.query + parts.fragment:
        raise InputError(
            "--prometheus must be a URL such as https://user:password@prometheus.example:9090, "
            "with any /, ? or # in the password written as %2F, %3F or %23"
        )
    user, _, host = parts.netloc.rpartition("@")
    # People copy the address from the browser, where it ends in a page of Prometheus' own.
    prefix = re.sub(r"(/graph|/query|/api/v1(/query(_range)?)?)?/*$", "", parts.path, count=1)
    secret = b64encode(unquote_to_bytes(user if ":" in user else f"{user}:")).decode()
    return f"{parts.scheme}://{host}{prefix}", {"Authorization": f"Basic {secret}"} if user else {}
