"""An installed Gradwire is found by torch.distributed, though the program never imports it."""

import os
import shutil
import sys
from unittest import mock

import pytest

from ranks import ROOT, run_command, run_script


@pytest.fixture
def installed(tmp_path):
    """The variables under which Python sees what pyproject.toml has pip install."""
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    for source, target in wheel["force-include"].items():
        shutil.copy(ROOT / source, tmp_path / target)
    (metadata := tmp_path / "gradwire-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: gradwire\nVersion: 0\n")
    groups = project["project"]["entry-points"]
    lines = [f"[{group}]\ngradwire = {names['gradwire']}\n" for group, names in groups.items()]
    (metadata / "entry_points.txt").write_text("".join(lines))
    folders = tmp_path, ROOT / "wrappers/python/tests", os.environ.get("PYTHONPATH", "")
    return {"PYTHONPATH": os.pathsep.join(map(str, folders))}


def test_a_program_only_names_the_backend(installed, tmp_path):
    run_script(2, __file__, "named", tmp_path, env=installed, timeout=120)


def test_a_default_context_may_be_older_than_torch(installed, tmp_path):
    run_script(2, __file__, "after_a_context", tmp_path, env=installed, timeout=120)


def test_a_broken_gradwire_fails_only_those_who_name_it(installed, tmp_path):
    (tmp_path / "gradwire.py").write_text("raise ImportError('it is broken')")
    env = installed | {"GLOO_SOCKET_IFNAME": "lo"}
    run_command([sys.executable, __file__, "broken", tmp_path], env=env, timeout=120)


def _join_and_add(folder, **options):
    import torch
    import torch.distributed as dist

    rank = int(os.environ["RANK"])
    dist.init_process_group(
        "gradwire", f"file://{folder}/store", rank=rank, world_size=2, **options
    )
    for group in (dist.group.WORLD, dist.new_group()):
        dist.all_reduce(total := torch.tensor([rank + 1]), group=group)
        assert total == 3 and group._get_backend(torch.device("cpu")).name() == "gradwire"


def _named(folder):
    from importlib.metadata import entry_points

    import torch
    import torch.distributed as dist

    assert "gradwire" not in sys.modules and dist.is_backend_available("gradwire")
    gpu = torch.device("cuda", 0)
    # Torch checks `device_id` against these before a backend sees it.
    with mock.patch.multiple(
        torch.accelerator, current_accelerator=lambda *_, **__: gpu, device_count=lambda: 1
    ):
        _join_and_add(folder, device_id=gpu)
    dist.barrier()
    del dist.Backend._plugins["GRADWIRE"]
    entry_points(group="torch.distributed.backends")["gradwire"].load()()
    assert "GRADWIRE" in dist.Backend._plugins


def _after_a_context(folder):
    import gradwire

    context = gradwire.default_context()
    _join_and_add(folder)
    assert gradwire.default_context() is context


def _broken(_):
    import torch.distributed as dist

    options = {"store": dist.HashStore(), "rank": 0, "world_size": 1}
    dist.init_process_group("cpu:gloo", **options)
    assert dist.group.WORLD.name() == "gloo"
    dist.destroy_process_group()
    with pytest.raises(ImportError, match="it is broken"):
        dist.init_process_group("gradwire", **options)


if __name__ == "__main__":
    globals()[f"_{sys.argv[1]}"](sys.argv[2])
