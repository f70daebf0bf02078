from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from parcelle.graph.diffusion import mask_regions
from parcelle.graph.noise import Noise
from tests.support.graphs import batch, mean_of, model

HIDDEN = (torch.arange(20) % 4 == 0).expand(6, 20)


def encoded(encoder, scans):
    view = encoder.masked_view(scans, HIDDEN & scans.present)
    nodes = encoder.encode(view, encoder.project(view))
    return torch.cat([nodes, view.kernel @ nodes])


@pytest.mark.parametrize("name", ["transformer", "gmae", "hgmae", "gdt-diff"])
def test_nothing_hidden_leaks_through_the_mask(name):
    encoder, scans = model(name).encoder, batch()
    hidden = HIDDEN.unsqueeze(1) | HIDDEN.unsqueeze(2)
    other = torch.randn(6, 20, 20, generator=torch.Generator().manual_seed(0))
    seen = encoded(encoder, scans)
    assert torch.equal(
        encoded(encoder, replace(scans, matrix=scans.matrix + hidden * (other + other.mT))), seen
    )
    assert not torch.equal(
        encoded(encoder, replace(scans, matrix=scans.matrix + ~hidden * (other + other.mT))), seen
    )


@pytest.mark.parametrize("name", ["gmae", "hgmae"])
def test_a_masked_region_takes_its_links_from_the_mean_graph(name):
    encoder, scans = model(name).encoder, batch(dead=False)
    mean = replace(scans, matrix=torch.tensor(mean_of(20))[None].float(), present=scans.present[:1])
    links = encoder.masked_view(scans, HIDDEN).structure.links
    assert torch.equal(links[2][HIDDEN[2]], encoder.view(mean).structure.links[0][HIDDEN[2]])


def test_gmae_is_equations_24_to_32():
    objective, scans = model("gmae", "objective.guidance=0", "gmae.rate=0.1"), batch(1, dead=False)
    noise = Noise(scans.extras["key"]).stream("mask")
    chosen = mask_regions(torch.full((1, 20), 0.1), scans.present, 0.1, noise)[0][0].tolist()
    encoder, task, whole = objective.encoder, objective.tasks["gmae"], objective.encoder.view(scans)
    kernel, adjacency, x = whole.kernel[0], whole.structure.adjacency[0], scans.matrix[0]
    diffused = kernel @ x.index_fill(0, torch.tensor(chosen), 0)
    z = encoder.encode(whole, encoder.inputs["atlas"].project(diffused)[None])[0]
    rebuilt = task.outputs["atlas"](task.decoder(kernel @ z)).fill_diagonal_(0)
    node = sum((x[i] - rebuilt[i]).square().sum() for i in chosen) / 2
    edges, target = adjacency[chosen].bool(), (kernel @ adjacency @ kernel.T)[chosen]
    said = (z[chosen].double() @ z.T.double()).sigmoid()
    edge = F.binary_cross_entropy(said[edges], target[edges].double()).float()
    losses = objective(scans)
    torch.testing.assert_close(losses["node"][0], node)
    torch.testing.assert_close(losses["loss"][0], node + 0.5 * edge)


def test_the_mean_node_loss_is_per_entry_of_the_live_regions():
    scans = batch()
    summed, mean = (model("gmae", f"gmae.node_loss={each}")(scans)["node"] for each in ("sum", "mean"))
    torch.testing.assert_close(summed / mean, scans.present.sum(dim=1) - 1.0)


def test_the_balanced_edge_loss_has_as_many_non_edges_as_edges():
    objective, scans = model("gmae", "gmae.structure_loss=balanced"), batch(1, dead=False)
    whole, loss = objective.encoder.view(scans), objective.tasks["gmae"].structure_loss
    nodes, masked = torch.randn(1, 20, 16), torch.tensor([[2, 7]])
    pairs = 1 - torch.eye(20)[masked]
    kernel, adjacency = whole.kernel[0], whole.structure.adjacency[0]
    target = (kernel @ adjacency @ kernel.T)[masked[0]] * pairs[0]
    said = torch.sigmoid(loss.scale * nodes[0, masked[0]] @ nodes[0].T / 16 + loss.offset)
    each = F.binary_cross_entropy(said, target / target.max(), reduction="none")
    edges = adjacency[masked[0]].bool()
    expected = (each[edges].mean() + each[~edges & pairs[0].bool()].mean()) / 2
    torch.testing.assert_close(loss(nodes, whole, masked, pairs)[0], expected)


@pytest.mark.parametrize(
    ("kind", "scored", "reduction"), [("paper", range(20), "sum"), ("balanced", [2, 7, 11], "mean")]
)
def test_hyperedge_loss_is_equations_30_and_31(kind, scored, reduction):
    objective, scans = model("hgmae", f"gmae.structure_loss={kind}"), batch(1, dead=False)
    whole, loss = objective.encoder.view(scans), objective.tasks["gmae"].structure_loss
    nodes, masked = torch.randn(1, 20, 16), torch.tensor([[2, 7, 11]])
    diffused = whole.kernel[0] @ whole.structure.adjacency[0] @ whole.kernel[0].T
    members = whole.structure.links[0, list(scored)]
    target = torch.stack([u @ diffused @ u for u in members])
    said = torch.cat([loss.head(nodes[0, u.bool()].mean(dim=0)).sigmoid() for u in members])
    expected = F.mse_loss(said, target / target.max(), reduction=reduction)
    torch.testing.assert_close(loss(nodes, whole, masked, 1 - torch.eye(20)[masked])[0], expected)


def test_objectives_run_summed_or_one_after_the_other():
    scans = batch()
    both = model("gmae", "objective.kind=gcl+gmae")(scans)
    torch.testing.assert_close(both["loss"], both["contrast"] + both["node"] + 0.5 * both["structure"])
    staged = model("gmae", "objective.kind=gcl-then-gmae")
    assert set(staged(scans)) == {"loss", "contrast"}
    assert set(staged(replace(scans, second_half=True))) == {"loss", "node", "structure"}
