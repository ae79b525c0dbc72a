import pytest

from jaxmk._core.memory import room_in_groups

VERSIONS = {
    "cgroup2": ("0::", "memory.max", "memory.current", "inactive_file", "max"),
    "cgroup": (
        "4:memory:",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
        2**63 - 4096,
    ),
}


@pytest.mark.parametrize("kind", VERSIONS)
@pytest.mark.parametrize("root", ["/", "/pod"])
def test_the_limit_of_a_job_binds_the_task_within_it(tmp_path, kind, root):
    prefix, limit, use, cache, unlimited = VERSIONS[kind]
    for group, most, used in [
        ("job", 1000, 700),
        ("job/step", 900, 100),
        ("job/step/task", unlimited, 100),
    ]:
        folder = tmp_path / "groups" / group
        folder.mkdir(parents=True)
        (folder / limit).write_text(f"{most}\n")
        (folder / use).write_text(f"{used}\n")
        (folder / "memory.stat").write_text(f"anon 5\n{cache} 50\n")
    (tmp_path / "cgroup").write_text(f"7:cpu:/other\n{prefix}{root.rstrip('/')}/job/step/task\n")
    (tmp_path / "mountinfo").write_text(
        f"40 36 0:36 {root} {tmp_path}/groups rw shared:9 - {kind} cgroup rw,memory\n"
    )
    assert min(room_in_groups(tmp_path)) == 1000 - 700 + 50


def test_a_system_without_groups_has_no_limit(tmp_path):
    assert room_in_groups(tmp_path) == []
