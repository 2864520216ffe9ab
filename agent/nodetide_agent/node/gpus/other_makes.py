"""GPUs that the agent has no reader for, and that must not be taken for missing ones."""

from nodetide_agent.node.files import list_folder, read_if_possible
from nodetide_agent.node.gpus.amd import AMD_VENDOR

_NVIDIA_VENDOR = b"0x10de"
_CLASSES = {"drm": "renderD", "accel": "accel"}


def has_other_makes(root: str) -> bool:
    """Look for devices that compute. A server's management chip drives a screen, but has no render node."""
    vendors = {
        read_if_possible(f"{root}/sys/class/{kind}/{name}/device/vendor").strip()
        for kind, prefix in _CLASSES.items()
        for name in list_folder(f"{root}/sys/class/{kind}")
        if name.startswith(prefix)
    }
    return bool(vendors - {b"", AMD_VENDOR, _NVIDIA_VENDOR})
