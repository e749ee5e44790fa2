"""How many of a workload's pods start together, by when its operator creates them.

A gang that counts a pod which is created only once the others run would wait for ever. So pods
that wait for others form a later stage, and each stage is a gang of its own.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from webhook.policy.model import keys
from webhook.policy.model.objects import ApiObject, Condition, Metadata
from webhook.policy.model.value import Value

RAY_HEAD = "headgroup"
_JOBSET_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_JOBSET_BY_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"
_LWS_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"


class _Template(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: "_Spec | None" = None


class _Group(ApiObject, frozen=True):
    """A replica spec of Kubeflow, a replicated Job, a group of Ray, or an elastic policy."""

    name: str = ""
    group_name: str = ""
    replicas: int | None = None
    min_replicas: int | None = None
    max_replicas: int | None = None
    num_of_hosts: int = 1
    suspend: bool | None = None
    depends_on: tuple[dict[str, str], ...] = ()
    template: _Template = _Template()


class _LeaderWorkers(ApiObject, frozen=True):
    size: int = 1
    leader_template: _Template | None = None
    worker_template: _Template = _Template()


class _Spec(ApiObject, frozen=True):
    """The fields that we read of any of the kinds."""

    template: _Template = _Template()
    replicas: int | None = None
    parallelism: int | None = None
    completions: int | None = None
    pod_management_policy: str = ""
    pytorch_replica_specs: dict[str, _Group] = {}
    tf_replica_specs: dict[str, _Group] = {}
    mpi_replica_specs: dict[str, _Group] = {}
    elastic_policy: _Group | None = None
    launcher_creation_policy: str = ""
    replicated_jobs: tuple[_Group, ...] = ()
    startup_policy: str | dict[str, str] = ""
    leader_worker_template: _LeaderWorkers = _LeaderWorkers()
    head_group_spec: _Group = _Group()
    worker_group_specs: tuple[_Group, ...] = ()


class _Status(ApiObject, frozen=True):
    succeeded: int = 0
    failed_indexes: str | None = None
    conditions: tuple[Condition, ...] | None = None


class WorkloadObject(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()


class Role(Value, frozen=True):
    """The pods of one template."""

    # How many of them the gang needs, and how many it needs of all the templates of their stage.
    count: int
    size: int
    # Empty for the pods that are created first.
    stage: str = ""
    # The others are of no use without this pod, so it is never left for later.
    leads: bool = False
    # Why its pods cannot be a gang.
    singly: str = ""


class Workload(Value, frozen=True):
    uid: str
    roles: tuple[tuple[str, Role], ...]
    # Pods of a Job that are over and will not be replaced.
    finished: int = 0
    # It has completed or failed, and makes no more pods.
    ended: bool = False

    def role(self, name: str) -> Role | None:
        """A pod that does not say its role is placed only where there is no doubt."""
        if not name and len({role.stage for _, role in self.roles}) == 1:
            return self.roles[0][1]
        return next((role for each, role in self.roles if each == name), None)


class _Part(NamedTuple):
    name: str
    template: _Template
    pods: int
    stage: str = ""
    leads: bool = False
    singly: str = ""


def read(kind: str, obj: WorkloadObject) -> Workload | None:
    """None for a built-in workload whose template says nothing of gangs."""
    meta = obj.spec.template.metadata
    if kind in BUILT_IN and keys.GANG_SIZE not in meta.annotations:
        return None
    parts = [part for part in _READERS[kind](obj) if kind in BUILT_IN or _is_counted(part)]
    sizes: dict[str, int] = {}
    for part in parts:
        sizes[part.stage] = sizes.get(part.stage, 0) + part.pods
    roles = tuple(
        (part.name, Role(part.pods, sizes[part.stage], part.stage, part.leads, part.singly))
        for part in parts
    )
    status, over = obj.status, ("Complete", "Completed", "Succeeded", "Failed", "FailureTarget")
    ended = any(c.type in over and c.status == "True" for c in status.conditions or ())
    return Workload(obj.metadata.uid, roles, status.succeeded + _indexes(status), ended)


def stages(kind: str, obj: WorkloadObject) -> dict[str, Role]:
    """When each template's pods are created, whatever gang they are in."""
    return {p.name: Role(p.pods, p.pods, p.stage, singly=p.singly) for p in _READERS[kind](obj)}


def _is_counted(part: _Part) -> bool:
    """A template that gives a number has opted out, or is in a gang of its author's making."""
    written = part.template.metadata.annotations.get(keys.GANG_SIZE, keys.AUTO)
    return part.pods > 0 and written.strip() == keys.AUTO


def _indexes(status: _Status) -> int:
    """How many indexes a list such as `1,3-5` names."""
    ends = (each.split("-") for each in (status.failed_indexes or "").split(","))
    return sum(int(e[-1]) - int(e[0]) + 1 for e in ends if all(map(str.isdecimal, e)))


def _or(number: int | None, default: int) -> int:
    return default if number is None else max(0, number)


def _at_once(job: _Spec) -> int:
    parallelism = _or(job.parallelism, 1)
    return min(parallelism, _or(job.completions, parallelism))


def _job(obj: WorkloadObject) -> Iterator[_Part]:
    yield _Part("", obj.spec.template, _at_once(obj.spec))


def _deployment(obj: WorkloadObject) -> Iterator[_Part]:
    yield _Part("", obj.spec.template, _or(obj.spec.replicas, 1))


def _stateful_set(obj: WorkloadObject) -> Iterator[_Part]:
    singly = ""
    if obj.spec.pod_management_policy != "Parallel":
        singly = "the StatefulSet starts its pods one by one; set podManagementPolicy: Parallel"
    yield _Part("", obj.spec.template, _or(obj.spec.replicas, 1), singly=singly)


def _training_job(obj: WorkloadObject) -> Iterator[_Part]:
    """All pods are created at once. Those that need the master wait in an init container."""
    spec = obj.spec
    for name, group in (spec.pytorch_replica_specs | spec.tf_replica_specs).items():
        pods, worker = _or(group.replicas, 1), name.lower() == "worker"
        if worker and (elastic := spec.elastic_policy):
            pods = min(pods, _or(elastic.min_replicas, _or(elastic.max_replicas, pods)))
        yield _Part(name.lower(), group.template, pods, leads=not worker)


def _mpi_job(obj: WorkloadObject) -> Iterator[_Part]:
    waits = obj.spec.launcher_creation_policy == "WaitForWorkersReady"
    for name, group in obj.spec.mpi_replica_specs.items():
        if name.lower() == "launcher":
            yield _Part("launcher", group.template, 1, "launcher" if waits else "")
        else:
            yield _Part(name.lower(), group.template, _or(group.replicas, 0))


def _job_set(obj: WorkloadObject) -> Iterator[_Part]:
    in_order = obj.spec.startup_policy == {"startupPolicyOrder": "InOrder"}
    for position, entry in enumerate(obj.spec.replicated_jobs):
        job = entry.template.spec or _Spec()
        awaited = sorted(f"{each.get('name')} {each.get('status')}" for each in entry.depends_on)
        stage, singly = entry.name if in_order and position else ", ".join(awaited), ""
        annotations = obj.metadata.annotations | entry.template.metadata.annotations
        if _JOBSET_EXCLUSIVE in annotations and _JOBSET_BY_SELECTOR not in annotations:
            stage = f"exclusive {entry.name}"
            singly = "under exclusive-topology, a Job's other pods wait until its first has a node"
        pods = _or(entry.replicas, 1) * _at_once(job)
        yield _Part(entry.name, job.template, pods, stage, singly=singly)


def _leader_worker_set(obj: WorkloadObject) -> Iterator[_Part]:
    """One group. Its workers may wait for their leader to have a node, or to be ready."""
    group = obj.spec.leader_worker_template
    waits = obj.spec.startup_policy == "LeaderReady" or _LWS_EXCLUSIVE in obj.metadata.annotations
    yield _Part("leader", group.leader_template or group.worker_template, 1)
    yield _Part("worker", group.worker_template, group.size - 1, "workers" if waits else "")


def _ray_cluster(obj: WorkloadObject) -> Iterator[_Part]:
    yield _Part(RAY_HEAD, obj.spec.head_group_spec.template, 1, leads=True)
    for group in obj.spec.worker_group_specs:
        least = _or(group.min_replicas, 0)
        replicas = 0 if group.suspend else min(least, _or(group.max_replicas, least))
        yield _Part(group.group_name, group.template, replicas * group.num_of_hosts)


_READERS: dict[str, Callable[[WorkloadObject], Iterator[_Part]]] = {
    "Job": _job,
    "Deployment": _deployment,
    "StatefulSet": _stateful_set,
    "PyTorchJob": _training_job,
    "TFJob": _training_job,
    "MPIJob": _mpi_job,
    "JobSet": _job_set,
    "LeaderWorkerSet": _leader_worker_set,
    "RayCluster": _ray_cluster,
}
# The kinds whose size can be read. All but the built-in ones are gangs by default.
KINDS = frozenset(_READERS)
BUILT_IN = frozenset({"Job", "Deployment", "StatefulSet"})
