import torch
import torch.nn.functional as F

from parcelle.models.diffusion.contrastive import nt_xent
from tests.support.graphs import batch, model

VIEWS = torch.randn(5, 2, 8, generator=torch.Generator().manual_seed(0))
EVERYONE, ONE_GROUP, REAL = torch.arange(5), torch.zeros(5, dtype=torch.long), torch.ones(5, dtype=torch.bool)


def simclr(views):
    flat = F.normalize(torch.cat(views.unbind(1)), dim=1)
    logits = (flat @ flat.T / 0.2).fill_diagonal_(-torch.inf)
    each = F.cross_entropy(logits, torch.arange(len(flat)).roll(len(views)), reduction="none")
    return each.view(2, -1).mean(dim=0)


def test_loss_is_the_standard_nt_xent():
    torch.testing.assert_close(nt_xent(VIEWS, EVERYONE, ONE_GROUP, REAL, 0.2), simclr(VIEWS))


def test_two_scans_of_one_person_are_not_each_others_negatives():
    loss = nt_xent(VIEWS, torch.tensor([0, 1, 2, 3, 0]), ONE_GROUP, REAL, 0.2)
    torch.testing.assert_close(loss[0], simclr(VIEWS[:4])[0])


def test_negatives_come_from_the_same_group_and_never_from_padding():
    loss = nt_xent(VIEWS, EVERYONE, torch.tensor([0, 0, 1, 1, 1]), EVERYONE < 4, 0.2)
    torch.testing.assert_close(loss[:4], torch.cat([simclr(VIEWS[:2]), simclr(VIEWS[2:4])]))


def test_without_its_positive_the_denominator_is_that_of_equation_23():
    unit, expected = F.normalize(VIEWS, dim=2), torch.zeros(5)
    for scan in range(5):
        for own, other in (unit[scan], unit[scan].flip(0)):
            negatives = unit[scan != EVERYONE] @ own
            expected[scan] -= ((own @ other / 0.2).exp() / (negatives / 0.2).exp().sum()).log() / 2
    torch.testing.assert_close(nt_xent(VIEWS, EVERYONE, ONE_GROUP, REAL, 0.2, "negatives"), expected)


def test_a_scan_without_negatives_has_no_loss_under_equation_23():
    views = VIEWS.clone().requires_grad_()
    loss = nt_xent(views, EVERYONE, torch.tensor([0, 1, 1, 1, 1]), REAL, 0.2, "negatives")
    loss.sum().backward()
    assert loss[0] == 0 and not views.grad[0].any() and views.grad.isfinite().all()


def test_gcl_diffuses_twice_as_equation_22_does():
    objective, scans = model("gcl", "gcl.node_drop=0", "gcl.edge_drop=0"), batch(5, dead=False)
    whole = objective.encoder.view(scans)
    nodes = objective.encoder.encode(whole, objective.encoder.project(whole))
    pooled = (whole.kernel @ whole.kernel @ nodes * scans.present.unsqueeze(2)).sum(dim=1)
    expected = nt_xent(torch.stack([pooled, pooled], dim=1), EVERYONE, ONE_GROUP, REAL, 0.2, "negatives")
    torch.testing.assert_close(objective(scans)["loss"], expected, atol=1e-5, rtol=0)
    once = model("gcl", "gcl.node_drop=0", "gcl.edge_drop=0", "gcl.diffuse_twice=false")
    assert not torch.allclose(once(scans)["loss"], expected, atol=1e-5, rtol=0)
