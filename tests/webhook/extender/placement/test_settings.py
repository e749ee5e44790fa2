"""The `placement:` section, as the configuration's loader reads it."""

import pytest

from gpugate.demo import shipped
from webhook.errors import InputError
from webhook.extender.placement import settings
from webhook.extender.placement.settings import (
    Placement,
    Scarce,
    Source,
    Strategy,
    StrategyFit,
    Usage,
)
from webhook.files.config_file import load_config, parse_config


def read(text):
    text = text.replace("FIT", settings.FIT)
    return settings.read(parse_config(f"placement: {text}", "config.yaml").placement)


BOTH = Placement(StrategyFit(), Scarce(1, (("a.io/x", 1), ("b.io/y", 1))))
PROMETHEUS = Placement(usage=Usage(source=Source("http://127.0.0.1:9090", 60)))
METRICS = "metrics: {type: prometheus, address: 'http://127.0.0.1:9090/', interval: 1m}"
GOOD = {
    "no plugins": ("{}", Placement()),
    "defaults": ("{FIT: , usage: {}}", Placement(StrategyFit(), usage=Usage())),
    "commas": ("{FIT: {sra: {enable: true, weight: 1, resources: 'a.io/x, b.io/y,'}}}", BOTH),
    "a list": ("{FIT: {sra: {enable: yes, weight: '1', resources: [a.io/x, b.io/y]}}}", BOTH),
    "dotted": ("{FIT: {sra.enable: true, sra.weight: 1, sra.resources: 'a.io/x,b.io/y'}}", BOTH),
    "names alone": ("{FIT: {resources: [cpu]}}", Placement(StrategyFit(10, (Strategy("cpu"),)))),
    "metrics beside usage, as in Volcano": (f"{{usage: , {METRICS}}}", PROMETHEUS),
    "metrics under usage": (f"{{usage: {{{METRICS}}}}}", PROMETHEUS),
    "what does nothing is noted": (
        "{deviceshare: {deviceshare.VGPUEnable: true, deviceshare.SchedulePolicy: binpack}}",
        Placement(idle=("deviceshare is off: it needs a deviceshare.ScheduleWeight above 0",)),
    ),
}


@pytest.mark.parametrize(("text", "want"), GOOD.values(), ids=GOOD.keys())
def test_good(text, want):
    assert read(text) == want


BAD = {
    "{devicesharing: }": 'unknown plugin "devicesharing". Did you mean deviceshare?',
    "{sra: }": "write it under resource-strategy-fit",
    "{usage: 3}": "placement.usage: expected keys with values, not 3",
    "{usage: {thresholds: 80}}": "thresholds: expected keys with values, not 80",
    "{usage: {thresholds: {memory: 1}}}": "Did you mean thresholds.mem?",
    "{usage: {thresholds: {cpu: 101}}}": "thresholds.cpu: expected float <= 100",
    "{usage: {cpu.weight: nan}}": "cpu.weight: expected float >= 0",
    "{usage: {cpu.weight: true}}": "cpu.weight: expected float, got bool",
    "{usage: {cpu.weight: 1, cpu: {weight: 2}}}": '"cpu.weight" is given twice',
    "{usage: {enablePredicate: 1}}": "enablePredicate: expected bool, got int",
    "{usage: {estimator: {be_mem: 1GB}}}": "estimator.be_mem: expected a quantity",
    "{usage: {metrics: {type: prometheus}}}": "metrics.address: expected a URL",
    "{usage: {metrics: {type: elasticsearch}}}": "type: 'elasticsearch' is not one of metrics_",
    "{usage: {metrics: {interval: 5}}}": "metrics.interval: expected a duration",
    "{metrics: }": "read only by the plugin usage",
    "{deviceshare: {SchedulePolicy: binpack}}": "Did you mean deviceshare.SchedulePolicy?",
    "{deviceshare: {deviceshare.SchedulePolicy: pack}}": (
        "SchedulePolicy: 'pack' is not one of binpack, spread. Did you mean binpack?"
    ),
    "{FIT: {resources: {cpu: {type: Most}}}}": "resources.cpu.type: 'Most' is not one of Least",
    "{FIT: {resources: {cpu: {weight: 0}}}}": "resources.cpu.weight: expected float >= 1",
    "{FIT: {resources: {cpu: {wieght: 1}}}}": "resources.cpu.wieght: expected",
    "{FIT: {resources: {'*': }}}": "a prefix and one * at its end",
    "{FIT: {resources: {'a*b*': }}}": "a prefix and one * at its end",
    "{FIT: {sra: {resources: [[a]]}}}": "sra.resources: [0]: expected str, got array",
    "{FIT: {sra: {resources: a, resourceWeight: {b: 1}}}}": 'one of sra.resources, not "b"',
    "{FIT: {proportional: {resources: a, resourceProportion: {a.mem: 1}}}}": 'not "a.mem"',
    '{nodegroup: {"\\e[2J": 1}}': 'unknown key "\\u001b[2J"',
}


@pytest.mark.parametrize(("text", "want"), BAD.items(), ids=BAD.keys())
def test_bad(text, want):
    with pytest.raises(InputError) as caught:
        read(text)
    assert str(caught.value).startswith("config.yaml: placement")
    assert want in str(caught.value)


def test_all_of_the_shipped_example_takes_effect():
    example = load_config(str(shipped.MANIFESTS / "scheduler" / "placement.yaml"))
    placement = settings.read(example.placement)
    assert all((placement.fit, placement.scarce, placement.device_share, placement.node_group))
    assert placement.idle == ()
