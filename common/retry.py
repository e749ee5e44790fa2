"""When an API server that is overloaded or starting wants to be asked again.

Its priority and fairness answers 429 with a Retry-After of 1 s, and doubles that up to 32 s while
it goes on dropping requests. So a client that comes back early makes everyone wait longer.
"""

MOST_RETRIES = 10  # as in client-go
# Any API server asks for this much now and then, so it is not worth a warning.
ROUTINE_SECONDS = 1.0
# More than an API server asks for. A proxy must not be able to stop a watch for hours.
LONGEST_SECONDS = 60.0
_SHORTEST_SECONDS = 0.1


def asked_pause(status: int, retry_after: str) -> float | None:
    """The seconds that an answer's Retry-After asks for. Like client-go, this reads no dates."""
    if (status == 429 or status >= 500) and retry_after.isdecimal():
        return min(max(float(retry_after), _SHORTEST_SECONDS), LONGEST_SECONDS)
    return None


def may_resend(method: str, status: int, retries: int) -> bool:
    """A 429 says that nothing was done. After any other failure, a write may have taken effect."""
    return retries < MOST_RETRIES and (status == 429 or (status == 503 and method == "GET"))
