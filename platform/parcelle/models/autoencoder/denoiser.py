"""A denoising diffusion model of normalised latents, and its loss (geometry paper, section 2.4 and Appendix C)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from parcelle.graph.batch import GraphBatch
from parcelle.graph.noise import Noise
from parcelle.models.base import Encoder, Losses, Objective

_TIME_WIDTH = 128
_HIDDEN = (128, 256, 256, 128)


class Denoiser(nn.Module):
    betas: Tensor
    signal: Tensor
    """ᾱ: the share of z_t's variance that is still z_0's."""
    times: Tensor
    drift: Tensor

    def __init__(self, latents: int, steps: int) -> None:
        super().__init__()
        # The paper's schedule is for 1,000 steps. It is scaled so that any number of steps ends in pure noise.
        betas = torch.linspace(1e-4, 2e-2, steps, dtype=torch.float64) * 1000 / steps
        angles = torch.arange(steps).unsqueeze(1) * torch.logspace(0, -4, _TIME_WIDTH // 2)
        self.register_buffer("betas", betas.float(), persistent=False)
        self.register_buffer("signal", (1 - betas).cumprod(dim=0).float(), persistent=False)
        # At full size, the many time features would drown the few latents and slow learning down.
        self.register_buffer("times", torch.cat([angles.sin(), angles.cos()], dim=1) / 4, persistent=False)
        self.register_buffer("drift", torch.zeros(latents))
        sizes = pairwise((latents + _TIME_WIDTH, *_HIDDEN))
        self.hidden = nn.Sequential(*(part for size in sizes for part in (nn.Linear(*size), nn.LeakyReLU())))
        self.out = nn.Linear(_HIDDEN[-1], latents)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, noisy: Tensor, step: Tensor) -> Tensor:
        """ε_θ(z_t, t): [B, latents], [B] -> [B, latents].

        The first term is the exact answer for Gaussian latents, so the network learns only how they differ.
        """
        signal = self.signal[step].unsqueeze(1)
        learned = self.out(self.hidden(torch.cat([noisy, self.times[step]], dim=1)))
        return (1 - signal).sqrt() * noisy + signal.sqrt() * learned

    @torch.no_grad()
    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """The reverse process, from pure noise: -> [count, latents]."""
        latents = torch.randn(count, self.out.out_features, generator=generator)
        for step in reversed(range(len(self.betas))):
            beta, noise = self.betas[step], self(latents, torch.full((count,), step))
            latents = (latents - beta / (1 - self.signal[step]).sqrt() * noise) / (1 - beta).sqrt()
            if step:
                latents += beta.sqrt() * torch.randn(latents.shape, generator=generator)
        return latents - self.drift

    def recentre(self, count: int, generator: torch.Generator) -> Tensor:
        """Learn how far the mean of `count` samples drifts from 0, the training mean, and return them without it.

        Small errors add up over the steps, to as much as a tenth of a standard deviation.
        """
        latents = self.sample(count, generator)
        self.drift += latents.mean(dim=0)
        return latents - latents.mean(dim=0)


class Denoising(Objective):
    """Predict the noise that was added to each scan's `latent`, which comes from a frozen encoder."""

    def __init__(self, denoiser: Denoiser) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.denoiser = denoiser

    def forward(self, batch: GraphBatch) -> Losses:
        clean = batch.extras["latent"]
        uniform = Noise(batch.extras["key"]).stream("denoising").uniform(1 + clean.shape[1])
        steps = len(self.denoiser.signal)
        step, noise = (uniform[:, 0] * steps).long().clamp_max(steps - 1), torch.special.ndtri(uniform[:, 1:])
        signal = self.denoiser.signal[step].unsqueeze(1)
        predicted = self.denoiser(signal.sqrt() * clean + (1 - signal).sqrt() * noise, step)
        return {"loss": (predicted - noise).square().mean(dim=1)}
