"""The metrics of admission reviews."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0)

disable_created_metrics()  # type: ignore[no-untyped-call]


class Counts:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"gpugate_{name}", text, labels, registry=registry)

        decisions = counter("decisions", "Reviews decided.", "route", "verdict", "reason")
        self.bad_requests = counter("bad_requests", "Requests that were no review.")
        self.internal_errors = counter("internal_errors", "Reviews that could not be decided.")
        name, text = "gpugate_review_duration_seconds", "Time to decide a review."
        seconds = Histogram(name, text, ["route"], buckets=BUCKETS, registry=registry)
        # Finding a series by its labels takes longer than counting in it.
        self.decisions, self.seconds = cache(decisions.labels), cache(seconds.labels)
