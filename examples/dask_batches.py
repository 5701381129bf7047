"""Shards batch inference over a Dask cluster, with one session for each worker.

    python examples/dask_batches.py                      # on a cluster of local processes
    python examples/dask_batches.py --scheduler ADDRESS  # on yours; its workers need graphkit

Needs dask[distributed]. The model is pickled to each worker once, weights and all, so the workers
need no shared files, and each plans for the devices that it has.
"""

# Much of distributed has no annotations.
# mypy: disable-error-code="no-untyped-call"

import argparse
from collections import Counter
from contextlib import ExitStack
from typing import Any

import numpy as np
from distributed import Client, LocalCluster, Worker, WorkerPlugin, get_worker
from numpy.typing import NDArray

import graphkit as gk

Arrays = dict[str, NDArray[Any]]
PLUGIN = "graphkit-session"


class SessionPlugin(WorkerPlugin):
    """Gives a worker a session, which its threads share. Workers that join later get one too."""

    def __init__(self, model: gk.Model) -> None:
        self.model = model

    def setup(self, worker: Worker) -> None:
        self.session = self.model.into_session()


def run_shard(feeds: Arrays) -> tuple[str, Arrays]:
    """On a worker: its name, and the outputs for one shard."""
    worker = get_worker()
    plugin = worker.plugins[PLUGIN]
    assert isinstance(plugin, SessionPlugin)
    return str(worker.name), plugin.session.run(feeds)


def run_sharded(
    client: Client, model: gk.Model, feeds: Arrays, shard_size: int
) -> tuple[Arrays, Counter[str]]:
    """The outputs for a batch that is split along its first axis, and each worker's shard count."""
    rows = len(next(iter(feeds.values())))
    shards = [
        {name: feed[start : start + shard_size] for name, feed in feeds.items()}
        for start in range(0, max(rows, 1), shard_size)
    ]
    client.register_plugin(SessionPlugin(model), name=PLUGIN)
    try:
        # Impure, since the same shard gives other results under another model.
        results = client.gather(client.map(run_shard, shards, pure=False))
    finally:
        client.unregister_worker_plugin(PLUGIN)
    outputs = {
        value.name: np.concatenate([shard[value.name] for _, shard in results])
        for value in model.graph.outputs
    }
    return outputs, Counter(worker for worker, _ in results)


def classifier(random: np.random.Generator) -> gk.Model:
    """A two-layer perceptron with random weights."""
    g = gk.Graph("classifier")
    hidden = g.input("x", "float[N,64]") @ random.normal(0, 0.1, (64, 256)).astype(np.float32)
    logits = hidden.relu() @ random.normal(0, 0.1, (256, 10)).astype(np.float32)
    g.output(logits.softmax(axis=-1), "probabilities")
    return gk.Model(g)


def main() -> None:
    parser = argparse.ArgumentParser(description="Shard batch inference over a Dask cluster.")
    parser.add_argument("--scheduler", help="the address of a running cluster's scheduler")
    parser.add_argument("--workers", type=int, default=2, help="the size of the local cluster")
    arguments = parser.parse_args()

    random = np.random.default_rng(0)
    model = classifier(random)
    feeds = {"x": random.standard_normal((2000, 64), np.float32)}
    with ExitStack() as stack:
        cluster = arguments.scheduler or stack.enter_context(local_cluster(arguments.workers))
        client = stack.enter_context(Client(cluster))
        outputs, shards = run_sharded(client, model, feeds, shard_size=128)

    expected = model.into_session().run(feeds)["probabilities"]
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-5)
    for worker, count in sorted(shards.items()):
        print(f"Worker {worker} ran {count} shards.")
    print(f"All {len(expected)} rows match a single session's.")


def local_cluster(workers: int) -> LocalCluster:
    """Worker processes that listen on this machine only, with no dashboard."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        # The scheduler serves its status over HTTP even with no dashboard, by default to everyone.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


if __name__ == "__main__":
    main()
