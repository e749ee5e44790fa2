"""The modes of the stock scheduler, which knows only the device plugin's resources."""

from webhook.policy.convert.modes.target import Target


class DevicePlugin(Target):
    """A share becomes time-sliced or MPS replicas, a MIG partition, or else a whole GPU."""

    uses_shared_devices = True


class Disabled(Target):
    """Admission refuses a fraction. A share of 100% still becomes a whole GPU."""
