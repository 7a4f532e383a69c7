import os

import pytest

from ferrule.settings.cores import usable_cores


def capacities(*values):
    return {f"sys/devices/system/cpu/cpu{core}/cpu_capacity": f"{value}\n" for core, value in enumerate(values)}


RK3588 = capacities(*[414] * 4, *[1024] * 4)
PIXEL_6 = capacities(*[160] * 4, 498, 498, 1024, 1024)
V1 = {"proc/self/cgroup": "3:cpuset:/\n2:cpu,cpuacct:/docker/a\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n"}
V2 = {"proc/self/cgroup": "0::/outer/inner\n", "sys/fs/cgroup/outer/inner/cpu.max": "max 100000\n"}


@pytest.mark.parametrize(
    ("allowed", "files", "expected"),
    [
        (range(8), {}, 8),
        ({2, 5}, {}, 2),
        (range(8), RK3588, 8),
        (range(3), RK3588, 3),
        (range(8), capacities(*[325] * 4, *[828] * 3, 1024), 8),
        (range(8), PIXEL_6, 4),
        (range(4), PIXEL_6, 4),
        (range(8), V2, 8),
        (range(8), {**V2, "sys/fs/cgroup/outer/cpu.max": "250000 100000\n"}, 3),
        (range(8), {**V2, "sys/fs/cgroup/cpu.max": "10000 100000\n"}, 1),
        (range(8), {**V1, "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000\n"}, 2),
        (range(8), {**V1, "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n"}, 8),
    ],
)
def test_usable_cores(tmp_path, monkeypatch, allowed, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(allowed))
    assert usable_cores(tmp_path) == expected
