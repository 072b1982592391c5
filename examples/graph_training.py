"""Trains a graph network as PyTorch Geometric has it, and after tilewise.pyg.accelerate: on the
whole graph, and on sampled batches. It prints a step's time, the peak memory and the losses."""

import argparse
import copy
import ctypes
import re
import statistics
import time
from pathlib import Path

import torch

import tilewise.pyg

# isort: split
from torch_geometric.nn.models import GAT, GCN, GraphSAGE

CLASSES, WIDTH = 16, 64
MODELS = {
    "gcn": lambda: GCN(WIDTH, WIDTH, 2, CLASSES),
    "sage": lambda: GraphSAGE(WIDTH, WIDTH, 2, CLASSES),
    "gat": lambda: GAT(WIDTH, WIDTH, 2, CLASSES, heads=4),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", choices=MODELS)
parser.add_argument("--nodes", type=int, default=50_000)
parser.add_argument("--degree", type=int, default=20)
parser.add_argument("--batch", type=int, default=512, help="nodes whose neighbours are sampled")
parser.add_argument("--fanout", type=int, default=10)
parser.add_argument("--steps", type=int, default=10)
options = parser.parse_args()

# A node's features say little about its class, but half its neighbours share that.
torch.manual_seed(0)
nodes = options.nodes // CLASSES * CLASSES
labels = torch.arange(nodes) % CLASSES
features = torch.randn(nodes, WIDTH) + 0.3 * torch.randn(CLASSES, WIDTH)[labels]
neighbours = torch.randint(nodes, (nodes, options.degree))
neighbours[:, ::2] += labels[:, None] - labels[neighbours[:, ::2]]


def edges_into(targets, sources):
    return torch.stack([sources.flatten(), targets.repeat_interleave(sources.shape[1])])


def sampled_batch():
    """Features and edges within two hops of some nodes; where those nodes are, and their labels."""
    frontier = chosen = torch.randperm(nodes)[: options.batch]
    hops = []
    for _ in range(2):
        picks = torch.randint(options.degree, (len(frontier), options.fanout))
        hops.append(edges_into(frontier, neighbours[frontier[:, None], picks]))
        frontier = hops[-1][0].unique()
    kept, edges = torch.cat(hops, dim=1).unique(return_inverse=True)
    return features[kept], edges, torch.searchsorted(kept, chosen), labels[chosen]


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def train(title, model, batches):
    optimiser, times, losses = torch.optim.Adam(model.parameters(), 0.01), [], []
    tilewise.set_graph_cache()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    for x, edges, scored, wanted in batches:
        start = time.perf_counter()
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x, edges)[scored], wanted)
        loss.backward()
        optimiser.step()
        times.append(time.perf_counter() - start)
        losses.append(loss.item())
    print(
        f"{title:26} {1e3 * statistics.median(times):7.1f} ms a step, "
        f"{megabytes('VmHWM') - before:5.0f} MB, loss {losses[0]:.4f} to {losses[-1]:.4f}"
    )


whole = features, edges_into(torch.arange(nodes), neighbours), slice(None), labels
plain = MODELS[options.model]()
for name, batches in {
    "whole graph": [whole] * options.steps,
    "sampled": [sampled_batch() for _ in range(options.steps)],
}.items():
    train(f"{name}, tilewise", tilewise.pyg.accelerate(copy.deepcopy(plain)), batches)
    train(f"{name}, untouched", copy.deepcopy(plain), batches)
