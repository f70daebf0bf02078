"""The geometry paper's equations as they are written, on the weights of a `Reconstruction`.

It is the reference for the tests and the baseline of the benchmark. It knows nothing of dead regions.
"""

import math

import torch
import torch.nn.functional as F


def signed_root(x):
    return x.sign() * (x.abs() + 1e-6).sqrt()


def encoder_layer(layer, h, e, p):
    """h is [B, N, d_h] and e is [B, N, N, d_e]."""
    heads, d_k = layer.score.shape
    q, k, v = layer.project(layer.norm(h)).unflatten(-1, (3, heads, d_k)).unbind(2)  # Eq. 9
    e_w, e_b = (linear(e).unflatten(-1, (heads, d_k)) for linear in (layer.gain, layer.shift))
    e_hat = F.gelu(signed_root((q[:, :, None] + k[:, None, :]) * e_w) + e_b)  # Eq. 10
    alpha = ((e_hat * layer.score).sum(-1) / math.sqrt(d_k)).softmax(dim=2)  # Eq. 11
    values = v[:, None, :] + torch.einsum("bijhk,hkl->bijhl", e_hat, layer.edge_value)
    m = (alpha[..., None] * values).sum(dim=2)
    h = h + F.dropout(layer.out(m.flatten(2)), p)
    h = h + F.dropout(layer.feed_forward(h), p)
    if not layer.last:
        e = e + F.dropout(layer.edge_out(e_hat.flatten(3)), p)
        e = e + F.dropout(layer.edge_contract(F.gelu(layer.edge_expand(e))), p)
    return h, e


def gru_cell(gru, x, h):
    x_r, x_z, x_n = F.linear(x, gru.weight_ih_l0, gru.bias_ih_l0).chunk(3, dim=-1)
    h_r, h_z, h_n = F.linear(h, gru.weight_hh_l0, gru.bias_hh_l0).chunk(3, dim=-1)
    update = (x_z + h_z).sigmoid()
    return (1 - update) * (x_n + (x_r + h_r).sigmoid() * h_n).tanh() + update * h


def encode(encoder, atlas, c, x, series=None, p=0.0):
    """`series` is a list of [T, N] tensors, each of its own length."""
    h, e = encoder.inputs[atlas](x), c[..., None] * encoder.edge_input[:, 0]  # Eq. 8
    for layer in encoder.layers:
        h, e = encoder_layer(layer, h, e, p)
    pi = ((h @ encoder.pool[0].weight.T).tanh() @ encoder.pool[2].weight[0]).softmax(dim=1)  # Eq. 12
    s = (pi[..., None] * h).sum(dim=1)
    if series is not None:
        in_time, means = encoder.series[atlas], []
        for scan in series:
            states = [scan.new_zeros(in_time.recurrent.hidden_size)]
            for y in scan:
                states.append(gru_cell(in_time.recurrent, y, states[-1]))
            means.append(torch.stack(states[1:]).mean(dim=0))
        s = encoder.fuse(torch.cat([s, in_time.summarise(torch.stack(means))], dim=1))
    return encoder.latent(s)  # Eq. 13


def decode(decoder, atlas, z, p=0.0):
    memory = decoder.memories[atlas].weight
    n = len(memory)
    h = decoder.initial(memory).expand(len(z), -1, -1)
    for layer in decoder.layers:
        k, v = layer.from_memory(memory).view(n, 2, layer.heads, -1).unbind(1)
        q = layer.from_latent(z)[:, None] + layer.from_state(layer.norm(h))  # Eq. 14
        logits = torch.einsum("bihk,jhk->bhij", q.unflatten(-1, k.shape[1:]), k) / math.sqrt(k.shape[2])
        m = torch.einsum("bhij,jhk->bihk", logits.softmax(dim=3), v)  # Eq. 15
        h = h + F.dropout(layer.out(m.flatten(2)), p)
        h = h + F.dropout(layer.feed_forward(h), p)
    r = decoder.region(h)
    r_i, r_j = torch.broadcast_tensors(r[:, :, None], r[:, None, :])
    pairs = torch.cat([r_i, r_j, r_i * r_j, (r_i - r_j).abs(), z[:, None, None].expand(-1, n, n, -1)], dim=3)
    c = decoder.edges.out(F.gelu(decoder.edges.hidden(pairs)))[..., 0]  # Eq. 16
    return (c + c.mT) / 2  # Eq. 17


def decode_series(decoder, z, steps):
    h, context, rebuilt = decoder.initial(z), decoder.context(z), []  # Eq. 18
    for _ in range(steps):
        h = gru_cell(decoder.recurrent, context, h)  # Eq. 19
        rebuilt.append(decoder.readout(h))  # Eq. 20
    return torch.stack(rebuilt)


def losses(model, batch, p=0.0):
    c, series = batch.matrix + torch.eye(batch.matrix.shape[1], device=batch.matrix.device), None
    if "series" in batch.extras:
        series = [y[:t] for y, t in zip(batch.extras["series"], batch.extras["volumes"], strict=True)]
    z = encode(model.encoder, batch.atlas, c, batch.extras["nodes"], series, p)
    loss = (decode(model.decoder, batch.atlas, z, p) - c).square().mean(dim=(1, 2))  # Eq. 2
    if series is None:
        return loss
    decoder = model.series_decoders[batch.atlas]
    return loss + torch.stack(
        [F.mse_loss(decode_series(decoder, own, len(y)), y) for own, y in zip(z, series, strict=True)]
    )
