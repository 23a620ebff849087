"""examples/pytorch/classifier.py."""

import importlib.util
import re

import pytest

from ranks import ROOT, run_script

EXAMPLE = ROOT / "examples/pytorch/classifier.py"


@pytest.fixture(scope="module")
def example():
    spec = importlib.util.spec_from_file_location("classifier", EXAMPLE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_features_are_the_published_hashes_of_words_and_pairs(example):
    rows = [(each ^ each >> 32) % 2**20 for each in (0xAF63DC4C8601EC8C, 0x85944171F73967E8)]
    pair = example.fnv1a(b"a foobar")
    assert example.features_of("A\u00a0\u201cFooBar\u201d!") == [*rows, (pair ^ pair >> 32) % 2**20]


def test_a_line_with_no_label_is_refused(example, tmp_path):
    (tmp_path / "text").write_bytes(b"\xef\xbb\xbf__label__a x\r\n\r\nplain\r\n")
    with pytest.raises(ValueError, match="line 3"):
        example.Corpus(tmp_path / "text")


def test_both_stacks_learn_alike(tmp_path):
    lines = [f"__label__{n % 3} topic{n % 3} word{n % 41}" for n in range(1139)]
    (tmp_path / "text").write_text("\n".join(lines))
    losses = []
    for flags in ([], ["--stock"]):
        env = {"GLOO_SOCKET_IFNAME": "lo"}
        done = run_script(2, EXAMPLE, tmp_path / "text", "--epochs=8", *flags, env=env, timeout=180)
        assert "held-out accuracy: 1.0000" in done.stdout
        losses.append([float(each) for each in re.findall(r"loss (\S+)", done.stdout)])
    assert len(losses[0]) == 8 and losses[0] == pytest.approx(losses[1], abs=0.01)
