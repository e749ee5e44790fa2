"""Which GPUs are held and not used, by the series of NVIDIA's dcgm-exporter."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpugate.usage.prometheus import Labels, Prometheus
from gpugate.usage.report import IdlePod, IdleReport, Period
from gpugate.usage.spans import MOST_STEPS, Span, coverage
from webhook.errors import InputError

# Each metric, with the value below which a GPU is idle: 1%. The first is for each pod on a shared
# GPU, if the exporter runs with --kubernetes-virtual-gpus. MIG partitions have only the second.
ACTIVITY = {"DCGM_FI_DEV_GPU_UTIL": 1, "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 0.01}
# A pod is listed as idle when a GPU of its own has been idle this long, or since the pod began.
IDLE_SECONDS = 3600
SAMPLES_IN_A_STEP = 10
_MODEL = "modelName, GPU_I_PROFILE"
_DEVICE = f"namespace, pod, UUID, uuid, GPU_I_ID, {_MODEL}"
# Prometheus' own `pod` and `namespace` name the exporter, and the holder's are then renamed to
# exported_*. With --use-old-namespace the holder's are pod_name and pod_namespace.
_HOLDER_LABELS = {
    "pod_name": "pod",
    "pod_namespace": "namespace",
    "exported_pod": "pod",
    "exported_namespace": "namespace",
}
# The `pod` of a GPU that no pod holds.
_NOBODY = "|.*dcgm-exporter.*"


class Holder(NamedTuple):
    namespace: str
    type: str


class Device(NamedTuple):
    namespace: str
    pod: str
    type: str
    id: str


def device_seconds(
    prometheus: Prometheus, times: range, *, idle: bool
) -> Iterator[tuple[Holder, dict[int, float]]]:
    """The seconds for which GPUs or partitions were held in each step, or held and idle."""
    spacing_ms = times.step * 1000 // SAMPLES_IN_A_STEP
    # A millisecond less, since Prometheus 2 takes a sample at both ends of a window.
    window = f"[{times.step * 1000 - 1}ms:{spacing_ms}ms]"

    def samples(series: str, threshold: float) -> str:
        return f"{'sum' if idle else 'count'}_over_time(({series} < bool {threshold}){window})"

    query = f"sum by (namespace, {_MODEL}) ({_by_device(prometheus, samples)}) > 0"
    for labels, points in prometheus.over(query, times):
        if namespace := labels.get("namespace"):
            seconds = {i: count * spacing_ms / 1000 for i, count in points.items()}
            yield Holder(namespace, _type(labels)), seconds


def idle_pods(prometheus: Prometheus, span: Span) -> IdleReport:
    """The pods that hold an unused GPU at the end of the span, the most wasteful first."""
    present = " or ".join(map(prometheus.select, ACTIVITY))
    covered = coverage(prometheus, f"count({present})", span, MOST_STEPS)
    if not covered.spans or covered.extent.end < span.end:
        raise InputError(
            f"{prometheus.url} has no {' or '.join(ACTIVITY)} at {Period.of(span).end}. "
            "--idle needs Prometheus to scrape NVIDIA's dcgm-exporter."
        )
    held = _by_device(prometheus, lambda series, _: series)
    lately = Span(max(covered.extent.start, span.end - IDLE_SECONDS), span.end)
    found = prometheus.instant(f"({_busy(prometheus, lately.seconds)}) and ({held})", span.end)
    busy = {_device(labels): bool(value) for labels, value in found if "namespace" in labels}
    idle = [device for device in busy if not busy[device]]
    # The steps of a month are too coarse for a pod that began minutes ago.
    coarse, fine = (_idle_since(prometheus, each, idle) for each in (covered.extent, lately))

    holds = Counter(device[:3] for device in busy)
    idle_for = defaultdict(list)
    for device in idle:
        idle_for[device[:3]].append(span.end - min(coarse[device], fine[device]))
    pods = [IdlePod(*pod, holds[pod], len(s), round(min(s))) for pod, s in idle_for.items()]
    pods.sort(key=lambda pod: (-pod.idle_gpus * pod.idle_seconds, pod.namespace, pod.pod))
    notes = list(prometheus.warnings)
    if not busy:
        notes.append("No GPU's series names a pod: none is held, or the exporter lacks -k.")
    return IdleReport(Period.of(span), pods, [*map(Period.of, covered.gaps(span))], notes)


def _idle_since(prometheus: Prometheus, span: Span, devices: list[Device]) -> dict[Device, float]:
    """When each was last used, or else first held: the end of the step in which that was."""
    steps = span.steps()
    times = range(steps.start - steps.step, steps.stop, steps.step)
    first_held, last_used = dict.fromkeys(devices, span.end), dict[Device, float]()
    # Only the devices that are held at the end, and not all that the span has seen.
    still_held = _by_device(prometheus, lambda series, _: f"{series} @ {span.end:.3f}")
    query = f"({_busy(prometheus, times.step)}) and ({still_held})"
    for labels, points in prometheus.over(query, times) if devices else ():
        if (device := _device(labels)) in first_held:
            first_held[device] = min([first_held[device], *(times[i] for i in points)])
            if used := [times[i] for i in points if points[i]]:
                last_used[device] = max(used)
    return {device: max(span.start, time) for device, time in (first_held | last_used).items()}


def _busy(prometheus: Prometheus, seconds: float) -> str:
    """For each device: 1 if it was used in the last so many seconds, else 0."""

    def used(series: str, threshold: float) -> str:
        window = f"[{max(1, round(seconds))}s]"
        return f"(max_over_time({series}{window}) or {series}) >= bool {threshold}"

    return _by_device(prometheus, used)


def _by_device(prometheus: Prometheus, measure: Callable[[str, float], str]) -> str:
    """`measure` of the best metric that each device has. One without a pod has no namespace."""
    queries = []
    for metric, threshold in ACTIVITY.items():
        query = measure(prometheus.select(metric), threshold)
        for source, label in _HOLDER_LABELS.items():
            query = f'label_replace({query}, "{label}", "$1", "{source}", "(.+)")'
        query = f'label_replace({query}, "namespace", "", "pod", "{_NOBODY}")'
        queries.append(f"max by ({_DEVICE}) ({query})")
    return " or ".join(queries)


def _device(labels: Labels) -> Device:
    identity = "/".join(labels.get(name, "") for name in ("UUID", "uuid", "GPU_I_ID"))
    return Device(labels.get("namespace", ""), labels.get("pod", ""), _type(labels), identity)


def _type(labels: Labels) -> str:
    """As in gpugate's own metrics, which have GFD's spelling."""
    model = labels.get("modelName", "unknown").replace(" ", "-")
    return f"{model}/{profile}" if (profile := labels.get("GPU_I_PROFILE")) else model
