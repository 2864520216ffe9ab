from typing import Annotated, Literal

from msgspec import Meta

from nodetide_schemas.settings.section import Section


class NodeSettings(Section, frozen=True):
    """What the agent reads on its node."""

    root: str = "/"
    """The folder that holds `proc` and `sys`."""
    jobs: Literal["auto", "scheduler", "sessions"] = "auto"
    """What counts as a job. `auto` takes a scheduler's jobs on a compute node, and process sessions elsewhere."""
    first_user_uid: Annotated[int, Meta(ge=0)] = 1000
    """The lowest user id of a person. Processes of lower ids, and of daemons' accounts, are never strays."""
    gridengine_spool: str | None = None
    """This node's folder in Grid Engine's `execd_spool_dir`. When unset, the usual places are tried."""
    htcondor_execute: str = "/var/lib/condor/execute"
    """HTCondor's `EXECUTE` folder."""
    htcondor_log: str | None = None
    """HTCondor's `LOG` folder. When unset, `/var/log/condor` is tried, and then `log` beside `htcondor_execute`."""
    gpu_release_s: Annotated[float, Meta(gt=0)] = 300.0
    """Seconds for which the agent lets go of NVIDIA GPUs when asked to."""
    skip: list[Literal["nvidia", "amd", "energy", "infiniband", "lustre", "nfs", "inside"]] = []
    """Optional sources that are not to be read. `inside` is the steps, programs and threads of jobs."""
    textfile_dir: str | None = None
    """A folder of `*.prom` files, in Prometheus's text format, whose values are added to each sample."""
    textfile_max_age: Annotated[float, Meta(gt=0)] = 3600.0
    """Seconds after which such a file is stale, and is left out. `inf` is never."""
    collectors: Annotated[list[str], Meta(max_length=8)] = []
    """The plug-ins that add measurements to each sample."""
