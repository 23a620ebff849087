import os
import textwrap

import pytest
from jupyter_client import KernelManager


@pytest.fixture
def kernel(tmp_path):
    manager = KernelManager(transport="ipc", connection_file=str(tmp_path / "kernel.json"))
    # Under pytest, a kernel would not treat file descriptors as it does in a notebook.
    env = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    manager.start_kernel(env=env | {"IPYTHONDIR": str(tmp_path)}, cwd=tmp_path)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        yield manager, client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_cells_define_run_fail_and_are_interrupted(kernel, tmp_path):
    manager, client = kernel

    def cell(source, on_output=lambda text: None):
        """The reply, and what was printed in this cell."""
        printed = []

        def take(message):
            if message["msg_type"] == "stream":
                printed.append(message["content"]["text"])
                on_output("".join(printed))

        reply = client.execute_interactive(
            textwrap.dedent(source), output_hook=take, timeout=60, stop_on_error=False
        )
        return reply["content"], "".join(printed)

    cell("""
        import dataclasses, os, time, gradwire
        own = gradwire.default_context()
        scale = 2

        @dataclasses.dataclass
        class Total:
            value: int
            def scaled(self):
                return self.value * scale

        def work(term):
            world = gradwire.default_context().world
            print("waiting")
            while not os.path.exists("seen"):
                time.sleep(0.01)
            return Total(world.all_reduced(term(world.rank)))

        def fail():
            return {}["missing key"]
    """)

    # The ranks go on only once their output has reached the cell.
    source = """
        totals = gradwire.spawn(work, args=(lambda rank: (rank + 1) * scale,))
        scale = 10
        print(totals == [Total(6)] * 2, totals[0].scaled(), own.world.all_reduced(1))
    """
    _, printed = cell(
        source, lambda text: text.count("waiting") == 2 and (tmp_path / "seen").touch()
    )
    assert sorted(printed.splitlines()) == ["True 60 1", "[0] waiting", "[1] waiting"]

    reply, _ = cell("gradwire.spawn(fail, 1)")
    shown = "".join(reply["traceback"])
    assert reply["ename"] == "KeyError"
    assert "rank 0 failed" in shown and 'return {}["missing key"]' in shown

    source = """
        def sleep():
            try:
                print(os.getpid())
                time.sleep(100)
            finally:
                print("unwound")
        gradwire.spawn(sleep)
    """
    started = []

    def interrupt(text):
        if not started and text.count("\n") == 2:
            started.extend(text.split()[1::2])
            manager.interrupt_kernel()

    reply, printed = cell(source, interrupt)
    assert reply["ename"] == "KeyboardInterrupt" and printed.count("unwound") == 2
    assert len(started) == 2 and not any(os.path.exists(f"/proc/{pid}") for pid in started)
    assert cell("print(gradwire.spawn(lambda: scale))")[1] == "[10, 10]\n"
