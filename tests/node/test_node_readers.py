"""The values of the node as a whole."""

import os
import queue
import threading

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetide_agent.node import background
from nodetide_agent.node.collectors import registry as sources
from nodetide_agent.node.files import KernelFile, read_file
from tests.node.machine import GIB, SCOPE, Machine, values
from tests.services.processes import wait_until

NET_HEADER = "Inter-|   Receive\n face |bytes\n"


def net_row(name, received, sent, errors=0):
    return f"{name:>6}:{received} 1 {errors} 0 0 0 0 0 {sent} 1 0 0 0 0 0 0\n"


def test_guest_time_is_not_added_to_user_time(machine):
    machine.write("proc", {"stat": "cpu 1000 0 200 5000 0 0 0 0 400 0"})
    assert machine.take().cpu_busy is None
    machine.write("proc", {"stat": "cpu 1600 0 200 5400 0 0 0 0 900 0"})
    assert values(machine.take(), "cpu_busy cpu_user cpu_system cpu_s") == (0.6, 0.6, 0, 18)


def test_waiting_and_stolen_time_are_not_busy(machine):
    machine.write("proc", {"stat": "cpu 0 0 0 0 0 0 0 0 0 0"})
    machine.take()
    machine.write("proc", {"stat": "cpu 10 10 5 40 20 3 2 10 0 0"})
    assert values(machine.take(), "cpu_busy cpu_user cpu_system cpu_iowait cpu_steal") == (0.3, 0.2, 0.1, 0.2, 0.1)


def test_an_empty_root_gives_no_values_and_no_failures(machine):
    sample = machine.take()
    assert values(sample, "sources jobs cpus mem_total uname strays gpus") == ({}, *[None] * 6)


def test_this_machine_agrees_with_psutil():
    with Machine("/") as machine:
        sample = machine.take()
    assert sample.cpus == psutil.cpu_count()
    assert sample.mem_total == psutil.virtual_memory().total
    assert sample.swap_total == psutil.swap_memory().total
    assert sample.uname.release == os.uname().release
    assert sample.uptime == pytest.approx(sample.ts / 1000 - psutil.boot_time(), abs=5)


def test_a_held_file_longer_than_a_page_is_read_whole():
    content = read_file("/proc/crypto" if os.path.exists("/proc/crypto") else "/proc/self/maps")
    if len(content) < 4096 or b"driver" not in content:
        pytest.skip("this kernel has no long /proc/crypto")
    assert KernelFile("/proc/crypto").read().count(b"\n") == content.count(b"\n")


def test_a_broken_source_costs_only_its_values_and_is_logged_once(machine, caplog):
    machine.write("proc", {"loadavg": "soon", "meminfo": "MemTotal: 8 kB\nSwapTotal: 4 kB\nSwapFree: 1 kB"})
    machine.take()
    sample = machine.take()
    assert values(sample, "load mem_total swap_used mem_available") == (None, 8192, 3072, None)
    assert sample.sources["memory"] == "ok" != sample.sources["load"]
    assert len(caplog.records) == 1


FILES = ["proc/" + name for name in ("stat", "loadavg", "meminfo", "vmstat", "uptime", "pressure/cpu", "net/dev")]
FILES += [f"{SCOPE}/job_1/{name}" for name in ("cpu.stat", "memory.stat", "memory.max", "cpu.max", "cpu.pressure")]
FILES += [f"{SCOPE}/job_1/cpuset.cpus", f"{SCOPE}/job_1/cgroup.procs", "proc/5/stat", "proc/5/status"]
WORDS = [
    b"cpu",
    b"MemTotal:",
    b"usage_usec",
    b"anon",
    b"shmem",
    b"Uid:",
    b"\nsome avg10=",
    b"max",
    b"\n",
    b" ",
    b"\xff",
]
WORDS += [
    b" 5",
    b" 0",
    b" -3",
    b"nan",
    b" inf",
    b"1 2 3 4 5 6 7 8",
    b" 99999999999999999999",
    b"0-99999999999999999999",
]


@given(st.dictionaries(st.sampled_from(FILES), st.lists(st.sampled_from(WORDS), max_size=6).map(b"".join)))
def test_damaged_files_still_give_a_valid_sample(tmp_path_factory, files):
    with Machine(tmp_path_factory.mktemp("damaged")) as machine:
        machine.write("", {"proc/pressure/io": "", "proc/pressure/memory": "", f"{SCOPE}/job_2/memory.current": 7})
        machine.write("", files)
        machine.take()
        assert machine.jobs()["2"].mem == 7


def test_network_counts_each_byte_once(machine):
    machine.write("sys/class/net/eth0/device", {"vendor": "0x8086"})
    others = net_row("lo", 7, 7) + net_row("bond0", 1000, 2000)
    machine.write("proc/net", {"dev": NET_HEADER + others + net_row("eth0", 1000, 2000, errors=3)})
    assert values(machine.take().net, "read write errors read_rate") == (1000, 2000, 3, None)
    machine.write("proc/net", {"dev": NET_HEADER + others + net_row("eth0", 1500, 4000, errors=3)})
    assert values(machine.take().net, "read write read_rate write_rate") == (1500, 4000, 50, 200)


def test_a_virtual_function_counts_in_its_synthetic_device_and_a_bonds_members_count_themselves(machine):
    for name in ("eth0", "enP1s1", "eth1", "eth2"):
        machine.write(f"sys/class/net/{name}/device", {"uevent": ""})
    machine.write("sys/class/net/bond0", {"uevent": ""})
    for name, master in (("enP1s1", "eth0"), ("eth1", "bond0"), ("eth2", "bond0")):
        (machine.root / f"sys/class/net/{name}/master").symlink_to(f"../{master}")
    rows = {"eth0": 1000, "enP1s1": 900, "eth1": 20, "eth2": 3, "bond0": 23}
    machine.write("proc/net", {"dev": NET_HEADER + "".join(net_row(name, size, size) for name, size in rows.items())})
    assert machine.take().net.read == 1023


def test_a_containers_own_traffic_is_not_given_as_the_nodes(machine):
    machine.write("sys/class/net/ens1/device", {"uevent": ""})
    machine.write("proc/net", {"dev": NET_HEADER + net_row("eth0", 5, 5)})
    sample = machine.take()
    assert sample.net is None and "container" in sample.sources["network"]


def test_a_source_that_gave_no_value_is_not_ok(machine):
    machine.write("proc", {"diskstats": "   7       0 loop0 1 0 2 0 1 0 6 0 0 0 0", "net/dev": net_row("lo", 7, 7)})
    assert values(machine.take(), "disk net sources") == (None, None, {})


@pytest.mark.parametrize(("arc", "available"), [(200, 9 + 192), (4, 9), (300, 256)])
def test_what_zfs_would_give_back_of_its_cache_is_available(machine, arc, available):
    rows = {"hits": 5, "c_min": 8 * GIB, "size": arc * GIB, "l2_size": 900 * GIB}
    arcstats = "name type data\n" + "\n".join(f"{name:32}4    {value}" for name, value in rows.items())
    machine.write("proc", {"meminfo": f"MemTotal: {256 << 20} kB\nMemAvailable: {9 << 20} kB"})
    machine.write("proc/spl/kstat/zfs", {"arcstats": arcstats})
    assert machine.take().mem_available == available * GIB


def test_a_reset_or_new_interface_gives_no_spike(machine):
    machine.write("proc/net", {"dev": NET_HEADER + net_row("eth0", 1000, 1000)})
    machine.take()
    machine.write("proc/net", {"dev": NET_HEADER + net_row("eth0", 10, 10)})
    assert values(machine.take().net, "read read_rate") == (1000, None)
    machine.write("proc/net", {"dev": NET_HEADER + net_row("eth0", 110, 10) + net_row("eth1", 10**12, 0)})
    assert values(machine.take().net, "read read_rate") == (1100, 10)


def test_disks_leave_out_partitions_and_mapped_devices(machine):
    names = ("sda", "sda1", "dm-0", "md0", "loop0", "nvme0n1", "nvme0n1p1")
    machine.write("proc", {"diskstats": "".join(f"   8       0 {name} 1 0 2 0 1 0 6 0 0 0 0\n" for name in names)})
    assert values(machine.take().disk, "read write") == (2 * 2 * 512, 2 * 6 * 512)


@pytest.mark.parametrize("head", [0, 30])
def test_nvme_multipath_counts_once_whether_or_not_the_head_counts(machine, head):
    sectors = {"nvme0c0n1": 10, "nvme0c1n1": 20, "nvme0n1": head, "nvme0n1p1": head, "nvme1n1": 100}
    rows = (f" 259 0 {name} 1 0 {count} 0 1 0 0 0 0 0 0\n" for name, count in sectors.items())
    machine.write("proc", {"diskstats": "".join(rows)})
    assert machine.take().disk.read == 130 * 512


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(sources, "_PATIENCE_S", 60)


def test_infiniband_counts_words_of_four_bytes(machine, patient):
    port = "sys/class/infiniband/mlx5_0/ports/1/counters"
    machine.write(port, {"port_rcv_data": 100, "port_xmit_data": 50, "symbol_error": 2, "link_downed": 1})
    machine.write(port, {"port_rcv_errors": "N/A (no PMA)"})
    assert values(machine.take().infiniband, "read write errors") == (400, 200, 3)
    machine.write(port, {"port_rcv_data": 350})
    assert values(machine.take().infiniband, "read_rate write_rate") == (100, 0)


def test_efa_counts_bytes_and_no_errors(machine, patient):
    machine.write("sys/class/infiniband/rdmap1s0/ports/1/hw_counters", {"rx_bytes": 500, "tx_bytes": 70})
    assert values(machine.take().infiniband, "read write errors") == (500, 70, None)


def test_a_port_with_both_kinds_of_counter_counts_once(machine, patient):
    files = {"counters/port_rcv_data": 100, "counters/port_xmit_data": 0, "hw_counters/rx_bytes": 400}
    machine.write("sys/class/infiniband/bnxt_re0/ports/1", files | {"hw_counters/tx_bytes": 0})
    assert machine.take().infiniband.read == 400


def test_lustre_adds_its_mounts_and_says_when_it_is_denied(machine, patient):
    stats = "snapshot_time 1.5 secs.nsecs\nread_bytes  3 samples [bytes] 1 4096 5000 99\nread  3 samples [usec] 1 2 3 4"
    machine.write("proc/fs/lustre/llite/home-ff01", {"stats": stats})
    machine.write("sys/kernel/debug/lustre/llite/work-ff02", {"stats": "write_bytes  2 samples [bytes] 1 6 7"})
    assert values(machine.take().lustre, "read write") == (5000, 7)
    machine.write("sys/fs/lustre/llite/hidden-ff03", {"uuid": "x"})
    sample = machine.take()
    assert sample.lustre is None and "debugfs" in sample.sources["lustre"]


def test_nfs_counts_server_bytes_once_for_each_file_system(machine, patient):
    def mount(point, read):
        return f"device s:/x mounted on {point} with fstype nfs4 statvers=1.1\n\tbytes:\t9 9 9 9 {read} 20 1 1\n"

    mounts = "device proc mounted on /proc with fstype proc\n" + mount("/a", 100) + mount("/b", 100) + mount("/c", 5)
    rows = "1 0 0:50 / /a rw - nfs4\n2 0 0:50 / /b rw - nfs4\n3 0 0:51 / /c rw - nfs4"
    machine.write("proc/self", {"mountstats": mounts, "mountinfo": rows})
    assert values(machine.take().nfs, "read write") == (105, 40)


def test_in_a_container_nfs_is_read_from_its_own_mounts_or_sources_says_which_it_lacks(machine, patient):
    def mount_in_container(*devices):
        rows = [f"9 1 0:{device} / /root/node-mounts/{device} rw master:7 - nfs4 s:/x rw" for device in devices]
        counters = "with fstype nfs4 statvers=1.1\n\tbytes:\t9 9 9 9 100 20 1 1\n"
        stats = [f"device s:/x mounted on /root/node-mounts/{device} {counters}" for device in devices]
        machine.write("proc/self", {"mountinfo": "\n".join(rows).encode(), "mountstats": "".join(stats)})
        return machine.take()

    # Anyone may read the first process's `mountinfo`, and only root its `mountstats`.
    of_host = "1 0 0:50 / /home rw shared:7 - nfs4 s:/x rw\n2 0 0:51 / /work rw - nfs s:/y rw"
    machine.write("proc/1", {"mountinfo": of_host})
    for devices, missing in (((), "/home"), ((50,), "/work")):
        sample = mount_in_container(*devices)
        assert sample.nfs is None and sample.sources["nfs"].startswith(f"{missing} is mounted on the node")
    sample = mount_in_container(50, 51)
    assert (sample.nfs.read, sample.sources["nfs"]) == (200, "ok")


def test_energy_survives_a_wrap_and_is_shared_by_cpu_time(machine, patient):
    def counters(package, dram, busy_ticks, job_seconds):
        for zone, name, joules in (("0", "package-0", package), ("0:0", "core", package), ("0:1", "dram", dram)):
            files = {"name": name, "energy_uj": joules * 10**6, "max_energy_range_uj": 262_143 * 10**6}
            machine.write(f"sys/class/powercap/intel-rapl:{zone}", files)
        machine.write("proc", {"stat": f"cpu {busy_ticks} 0 0 {busy_ticks} 0 0 0 0" + "\ncpuN" * 8})
        machine.write(f"{SCOPE}/job_1", {"cpu.stat": f"usage_usec {job_seconds * 10**6}"})

    counters(262_000, 100, 0, 0)
    assert machine.take().power_w is None
    counters(657, 300, 4000, 10)  # 800 J and 200 J; four CPUs busy, one of them with the job
    sample = machine.take()
    assert values(sample, "energy_j power_w") == (1000, 100)
    assert values(sample.jobs[0], "energy_j power_w") == (250, 25)
    counters(1, 400, 8000, 20)  # a reset, which as a wrap would mean 26 kW
    sample = machine.take()
    assert (sample.energy_j, sample.power_w, sample.jobs[0].energy_j) == (1000, None, 250)


def test_a_hung_driver_costs_only_its_own_values_and_its_return_gives_no_spike(machine, patient, monkeypatch):
    port = "sys/class/infiniband/mlx5_0/ports/1/counters"
    machine.write(port, {"port_xmit_data": 0, "port_rcv_data": 0})
    machine.write("proc", {"loadavg": "1 2 3"})
    machine.take()
    monkeypatch.setattr(sources, "_PATIENCE_S", 0)
    monkeypatch.setattr(background, "_HUNG_AFTER_S", 0)
    with machine.hanging(f"{port}/port_rcv_data", then="750"):  # 100 bytes a second for 30 s
        for _ in range(3):
            sample = machine.take()
        assert (sample.load, sample.infiniband) == ((1, 2, 3), None)
        assert sample.sources["infiniband"].startswith("no answer")
        monkeypatch.setattr(sources.BackgroundReader, "ask", lambda _: None)  # so that the late answer is the one seen
    assert values(wait_until(lambda: machine.take(after=0).infiniband), "read read_rate") == (3000, 100)


def test_a_source_that_is_always_late_is_in_every_sample_but_the_first():
    values_to_read = queue.SimpleQueue()
    reader = background.BackgroundReader("slow", values_to_read.get)
    answers = []
    for value in range(4):
        reader.ask()
        answers.append(reader.answer(patience_s=0))
        values_to_read.put(value)
        wait_until(lambda: not reader._answers.empty(), timeout=30)
    reader.close()
    assert answers == [None, 0, 1, 2]


def test_a_skipped_source_is_not_read(machine, patient):
    machine.write("sys/class/infiniband/mlx5_0/ports/1/counters", {"port_rcv_data": 1, "port_xmit_data": 1})
    machine.settings["skip"] = ["infiniband"]
    assert values(machine.take(), "infiniband sources") == (None, {})


def test_a_slow_name_lookup_never_delays_a_sample(machine, monkeypatch):
    answer = threading.Event()

    def directory_server(uid):
        answer.wait(120)
        return type("Entry", (), {"pw_name": "remote"})

    monkeypatch.setattr("pwd.getpwuid", directory_server)
    machine.write("etc", {"passwd": "ana:x:1500:1500::/:/bin/sh"})
    machine.process(10, uid=1500)
    machine.process(11, uid=1501)
    assert {job.uid: job.user for job in machine.take().jobs} == {1500: "ana", 1501: None}
    answer.set()
    wait_until(lambda: machine.jobs()["cn1:11"].user == "remote")
