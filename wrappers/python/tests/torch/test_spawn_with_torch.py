import sys
import textwrap

from ranks import run_command

SCRIPT = """
    import pytest, torch, torch.distributed as dist
    import gradwire, gradwire.torch as gwt

    class Net(torch.nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs).tanh()

    def train(model, optimizer, inputs):
        for _ in range(3):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            optimizer.step()

    def reduce_tensors(world):
        own = torch.tensor([[1.0, 2.0], [3.0, 4.0]]) + world.rank
        def tree(x):
            learnt = x.clone().requires_grad_() * 2
            return [x.T, x.bfloat16().T, x[0, 0].bfloat16(), x[0].expand(3, 2), learnt]
        means = world.all_reduced([*tree(own), own.int(), own > 2], "mean")
        mean = torch.tensor([[1.5, 2.5], [3.5, 4.5]])
        expected = [*tree(mean), mean.double(), torch.tensor([[0, 0.5], [1, 1]]).double()]
        torch.testing.assert_close(means, expected, rtol=0, atol=0)
        with pytest.raises(gradwire.ArgumentError, match="on rank 1: value cannot.*[sS]parse"):
            world.all_reduced(own.to_sparse() if world.rank else own)

    def work(net):
        torch.set_num_threads(2)
        assert torch.ones(1 << 20).sum() == 1 << 20  # a forked rank would hang here
        dist.init_process_group("gloo")
        reduce_tensors(gradwire.default_context().world)
        model = gwt.DistributedDataParallel(net)
        train(model, gwt.optim.SGD(model.parameters(), lr=0.1), data[dist.get_rank() :: 2])
        total = torch.tensor(dist.get_rank() + 1)
        dist.all_reduce(total)
        dist.destroy_process_group()
        return net.state_dict(), total

    torch.set_num_threads(2)
    torch.ones(1 << 20).sum()
    gradwire.default_context()
    data, net = torch.randn(8, 4), Net(4, 3)
    results = gradwire.spawn(work, args=(net,))
    for _ in range(3):  # without torch.optim, which takes seconds to import
        gradients = torch.autograd.grad(net(data).square().mean(), [net.weight, net.bias])
        net.weight.data -= 0.1 * gradients[0]
        net.bias.data -= 0.1 * gradients[1]
    torch.testing.assert_close(results, [(net.state_dict(), torch.tensor(3))] * 2)
    print("equal")
"""


def test_a_script_without_a_guard_trains_after_using_threads_and_a_context(tmp_path):
    (tmp_path / "train.py").write_text(textwrap.dedent(SCRIPT))
    done = run_command([sys.executable, tmp_path / "train.py"], env={"GLOO_SOCKET_IFNAME": "lo"})
    assert done.stdout.splitlines()[-1] == "equal"
