"""Calls into NVML that a card, a driver or nvidia-ml-py may lack."""

from typing import Any


class NvmlCalls:
    def __init__(self, library: Any) -> None:
        self.library = library
        # Raised for a call that is newer than the driver. Older releases of nvidia-ml-py lack it.
        self._mismatch = getattr(library, "NVMLLibraryMismatchError", ())

    def optional(self, name: str, *arguments: object) -> Any:
        """Return None for a value that is lacking or denied. A GPU that is lost raises."""
        try:
            call = getattr(self.library, name, None)
            return call and call(*arguments)
        except self.library.NVMLError as error:
            if error.value == self.library.NVML_ERROR_GPU_IS_LOST:
                raise
            return None
        except self._mismatch:
            return None
