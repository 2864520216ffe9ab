"""What HTCondor's hold codes mean. The text of a hold's reason is never used, since it often quotes a command line."""

from typing import NamedTuple

from nodetide_agent.poller.schedulers.common.records import Fields
from nodetide_agent.poller.schedulers.common.values import integer

_MACHINE_POLICY, _OUT_OF_RESOURCES = 21, 34
_MEMORY, _DISK = 102, 104  # subcodes of both
_OUT_OF_TIME = (46, 47)

_MEANINGS = {
    1: "someone ran condor_hold",
    2: "the remote grid service reported an error",
    3: "its own periodic_hold or on_exit_hold expression was true",
    4: "its credentials are not valid",
    5: "one of its own policy expressions was undefined",
    6: "its executable could not be started",
    7: "its standard output file could not be opened",
    8: "its standard input file could not be opened",
    9: "its standard output could not be streamed",
    10: "its standard input could not be streamed",
    **dict.fromkeys((11, 18), "a file transfer failed within HTCondor"),
    12: "its output files could not be transferred",
    13: "its input files could not be transferred",
    14: "its initial folder cannot be reached",
    15: "it was submitted on hold",
    16: "its input files are being spooled",
    **dict.fromkeys((17, 24), "the access point has no condor_shadow that suits it"),
    **dict.fromkeys((19, 48), "a hook that prepares it failed"),
    20: "it missed its deferred start time",
    _MACHINE_POLICY: "the policy of the machine that ran it asked for that",
    22: "its event log could not be opened",
    23: "its owner's account could not be used",
    25: "its cron settings are not valid",
    26: "the site's SYSTEM_PERIODIC_HOLD expression was true",
    27: "one of the site's policy expressions was undefined",
    32: "its input files are larger than is allowed",
    33: "its output files are larger than is allowed",
    35: "its Docker image is not valid",
    36: "it failed when it was asked to checkpoint",
    **dict.fromkeys(range(37, 43), "its EC2 instance could not be managed"),
    43: "its pre script failed",
    44: "its post script failed",
    45: "Singularity or Apptainer failed its test on the machine",
    46: "it ran for longer than its allowed_job_duration",
    47: "it ran for longer than its allowed_execute_duration",
}


class HoldReason(NamedTuple):
    code: int
    subcode: int | None

    @property
    def run_state(self) -> str | None:
        """The final state of the run that this hold ended, if it is a hold for exceeding a limit."""
        if self.code in _OUT_OF_TIME:
            return "timeout"
        # Releases that enforce only memory give no subcode.
        for_memory = self.subcode != _DISK if self.code == _OUT_OF_RESOURCES else self == (_MACHINE_POLICY, _MEMORY)
        return "out_of_memory" if for_memory else None

    @property
    def reason(self) -> str:
        meaning = _MEANINGS.get(self.code)
        if self.run_state == "out_of_memory":
            meaning = "it used more memory than it asked for"
        elif self.code in (_MACHINE_POLICY, _OUT_OF_RESOURCES) and self.subcode == _DISK:
            meaning = "it used more disk than it asked for"
        return f"held (code {self.code})" + (f": {meaning}" if meaning else "")


def hold_in(ad: Fields, attribute: str) -> HoldReason | None:
    """Read the code and subcode of `holdreason`, `lastholdreason` or `vacatereason`, which share their numbers."""
    code = integer(ad.get(f"{attribute}code"))
    return HoldReason(code, integer(ad.get(f"{attribute}subcode"))) if code else None
