"""This file also makes pytest put its folder on sys.path, so that any test can import `ranks`."""

import functools

import pytest

from ranks import run_ranks


@pytest.fixture(params=[(1, "shm"), (2, "shm"), (3, "shm"), (2, "ucx"), (3, "ucx")], ids=str)
def on_each_job(request):
    """`run_ranks`, for one to three ranks and both transports."""
    ranks, transport = request.param
    return functools.partial(run_ranks, ranks, transport=transport)
