"""Draw docs/diffusion.png from a synthetic scan: python docs/diffusion_figure.py"""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from parcelle.connectome.correlation import pearson
from parcelle.corpus.synthetic import Population
from parcelle.graph.config import GraphConfig
from parcelle.graph.diffusion import diffusion_energy, diffusion_kernel, drop_probability, mask_regions
from parcelle.graph.noise import Noise
from parcelle.graph.structures import Graph, restrict

REGIONS, DRAWS, RATE = 49, 2000, 0.3

matrix = torch.tensor(pearson(Population(REGIONS).person(0)[1])[0]).float().fill_diagonal_(0).unsqueeze(0)
present = torch.ones(DRAWS, REGIONS, dtype=torch.bool)
graph = Graph.build(matrix, present[:1], GraphConfig())
titles = {"random_walk": "Random-walk kernel", "ppr": "PPR kernel", "heat": "Heat kernel"}
kernels = {name: diffusion_kernel(graph, GraphConfig(kernel=name)) for name in titles}
energy = diffusion_energy(kernels["ppr"], matrix)

figure = Figure(figsize=(11, 6), layout="constrained")
axes = figure.subplot_mosaic("abcd\nefgg")
axes["a"].imshow(graph.links[0], cmap="Greys")
axes["a"].set_title("Graph: strongest 20%")
for panel, (name, title) in zip("bcd", titles.items(), strict=True):
    share = kernels[name][0] / kernels[name][0].sum(dim=1, keepdim=True)
    image = axes[panel].imshow(share, norm="log", vmin=1e-3, vmax=0.5, cmap="magma")
    axes[panel].set_title(title)
figure.colorbar(image, ax=axes["d"], shrink=0.7, label="share of a row")

for label, guidance in (("random", 0.0), ("guided", 0.8)):
    probability = drop_probability(energy.expand(DRAWS, -1), present, RATE, guidance)
    chosen = mask_regions(probability, present, RATE, Noise(torch.arange(DRAWS)).stream("figure"))
    hidden = torch.zeros_like(present).scatter(1, *chosen)
    axes["g"].scatter(energy[0], hidden.float().mean(dim=0), s=14, label=label)
axes["g"].set(
    xlabel="A region's diffusion energy", ylabel="How often it is masked", title="Guidance spares hubs"
)
axes["g"].legend(frameon=False)
masked = np.where(restrict(torch.ones_like(matrix), ~hidden[:1])[0], matrix[0], np.nan)
for panel, values, title in (("e", matrix[0], "Pearson matrix"), ("f", masked, "One guided mask (grey)")):
    axes[panel].set_facecolor("0.6")
    axes[panel].imshow(values, cmap="RdBu_r", vmin=-0.8, vmax=0.8)
    axes[panel].set_title(title)
for panel in "abcdef":
    axes[panel].set(xticks=[], yticks=[])
figure.suptitle("A synthetic scan: 49 regions in seven networks")
figure.savefig(Path(__file__).with_name("diffusion.png"), dpi=90)
