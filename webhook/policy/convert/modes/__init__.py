"""One class for each `mode` of the configuration. A new mode is a new file, and a row here."""

from webhook.policy.convert.modes.device_plugin import DevicePlugin, Disabled
from webhook.policy.convert.modes.dra import Dra
from webhook.policy.convert.modes.hami import Hami
from webhook.policy.convert.modes.kai import Kai, NvFractions
from webhook.policy.convert.modes.target import Target
from webhook.policy.convert.modes.volcano import VolcanoVgpu
from webhook.policy.model.config import Mode

TARGETS: dict[Mode, Target] = {
    mode: target(mode)
    for mode, target in {
        Mode.DEVICE_PLUGIN: DevicePlugin,
        Mode.DISABLED: Disabled,
        Mode.NON_MEMORY_ENFORCED: Kai,
        Mode.HAMI_CORE: Kai,
        Mode.NV_FRACTIONS: NvFractions,
        Mode.HAMI: Hami,
        Mode.VOLCANO_VGPU: VolcanoVgpu,
        Mode.DRA: Dra,
    }.items()
}
