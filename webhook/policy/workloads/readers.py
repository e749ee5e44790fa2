"""How each operator makes pods of its fields. KServe and Argo have files of their own."""

from collections.abc import Iterator

from webhook.policy.model import keys
from webhook.policy.workloads import drafts
from webhook.policy.workloads.drafts import Draft, Known
from webhook.policy.workloads.fields import Field


def replicated(spec: Field, _: Field) -> Iterator[Draft]:
    """A Deployment and its like."""
    for draft in drafts.of(spec.at("template"), "", spec.at("replicas").number(1)):
        yield draft._replace(through_built_in=True)


def job(spec: Field, _: Field) -> Iterator[Draft]:
    parallelism = spec.at("parallelism").number(1)
    at_once = min(parallelism, spec.at("completions").number(parallelism))
    for draft in drafts.of(spec.at("template"), "", at_once):
        yield draft._replace(
            through_built_in=True,
            deadline=drafts.deadline(spec),
            evictions_count=not _ignores_disruptions(spec),
        )


def _ignores_disruptions(job: Field) -> bool:
    return any(
        condition.at("type").text() == "DisruptionTarget"
        and condition.at("status").text() in ("", "True")
        for rule in job.each("podFailurePolicy.rules.*")
        for condition in rule.each("onPodConditions.*")
        if rule.at("action").text() == "Ignore"
    )


def replicated_job(entry: Field, root: Field) -> Iterator[Draft]:
    jobs = entry.at("replicas").number(1)
    for draft in job(entry.at("template.spec"), root):
        yield draft._replace(name=entry.entry or entry.path, pods=jobs * draft.pods)


def kubeflow_role(role: Field, root: Field) -> Iterator[Draft]:
    mpi_worker = role.path.endswith("mpiReplicaSpecs.Worker")
    pods = role.at("replicas").number(0 if mpi_worker else 1)
    for draft in drafts.of(role.at("template"), role.entry, pods):
        yield draft._replace(deadline=drafts.deadline(root.at("spec.runPolicy")))


def train_job(spec: Field, _: Field) -> Iterator[Draft]:
    """A TrainJob gives the resources of one container. The rest is in its runtime."""
    trainer = spec.at("trainer")
    container = {"name": "node", "resources": trainer.at("resourcesPerNode").map()}
    # Its patches of the runtime cannot change resources, but can send the pods to another queue.
    patches = [spec.at(key).value for key in ("runtimePatches", "podTemplateOverrides")]
    yield Draft(
        "trainer",
        {},
        Field({"containers": [container]}, trainer.path),
        trainer.at("numNodes").number(1),
        Known.NOTHING_SURE if "/queue" in str(patches) else Known.PART,
        through_built_in=True,
        deadline=drafts.deadline(spec),
    )


def leader_and_workers(group: Field, root: Field) -> Iterator[Draft]:
    """Without a template of its own, the leader is made of the workers'."""
    groups, size = root.at("spec.replicas").number(1), group.at("size").number(1)
    leader = [*drafts.of(group.at("leaderTemplate"), "leaderTemplate", groups)]
    workers = groups * max(0, size - len(leader))
    for draft in (*leader, *drafts.of(group.at("workerTemplate"), "workerTemplate", workers)):
        yield draft._replace(through_built_in=True)


def ray_cluster(cluster: Field, root: Field) -> Iterator[Draft]:
    deadline = drafts.deadline(root.at("spec"))  # Only a RayJob has one.
    for draft in drafts.of(cluster.at("headGroupSpec.template"), "headGroupSpec"):
        yield draft._replace(deadline=deadline)
    for group in cluster.each("workerGroupSpecs.*"):
        replicas = max(group.at("replicas").number(0), group.at("minReplicas").number(0))
        name, hosts = group.at("groupName").text(), group.at("numOfHosts").number(1)
        for draft in drafts.of(group.at("template"), name or group.path, replicas * hosts):
            yield draft._replace(deadline=deadline)


def ray_submitter(template: Field, _: Field) -> Iterator[Draft]:
    for draft in drafts.of(template, "submitterPodTemplate"):
        yield draft._replace(through_built_in=True)


def volcano_task(task: Field, root: Field) -> Iterator[Draft]:
    """The Job's queue reaches its pods through their PodGroup. The annotation stands in for it."""
    scheduler = root.at("spec.schedulerName").text() or keys.VOLCANO_SCHEDULER
    queue, template = root.at("spec.queue"), task.at("template")
    for draft in drafts.of(template, task.entry or task.path, task.at("replicas").number(0)):
        meta, own = drafts.metadata(template.at("metadata")), draft.spec.at("schedulerName").text()
        by_job = queue.text() and keys.VOLCANO_QUEUE not in meta["annotations"]
        if by_job:
            meta["annotations"][keys.VOLCANO_QUEUE] = queue.text()
        spec = draft.spec._replace(value=draft.spec.map() | {"schedulerName": own or scheduler})
        yield draft._replace(metadata=meta, spec=spec, queue_field=queue.path if by_job else "")


def notebook(template: Field, root: Field) -> Iterator[Draft]:
    """The template has no metadata: most of the Notebook's own is copied to the pod."""
    meta = drafts.without(drafts.metadata(root.at("metadata")), "kubectl", "notebook")
    yield Draft(template.path, meta, template.at("spec"), through_built_in=True)


def configured(found: Field, _: Field) -> Iterator[Draft]:
    """A PodTemplateSpec or a bare PodSpec, to which an operator that we do not know may add."""
    name = found.entry or found.path
    if "containers" in found.map():
        yield Draft(name, {}, found, known=Known.PART)
    else:
        yield Draft(name, found.at("metadata").map(), found.at("spec"), known=Known.PART)
