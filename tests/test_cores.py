import pytest

from warplens import cores


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/", {"cpu.max": "max 100000\n"}, None),
        ("0::/pod/box", {"pod/cpu.max": "200000 100000", "pod/box/cpu.max": "800000 100000"}, 2),
        ("0::/pod/box", {"other/cpu.max": "200000 100000", "cpu.max": "10000 100000"}, 1),
        (
            "2:cpu,cpuacct:/a\n1:cpuset:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            4,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
        ("nonsense", {"cpu.max": "1 0"}, None),
    ],
)
def test_the_quota_of_a_container(tmp_path, groups, files, expected):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.quota(str(tmp_path)) == expected


def test_a_quota_limits_the_default_number_of_threads(monkeypatch):
    monkeypatch.setattr(cores, "quota", lambda root: 1)
    assert cores.usable_cores() == 1
