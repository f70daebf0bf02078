# GAE as the geometry paper adapts it, with the split, latent size and schedule of `autoencoder-paper`.
data: {fraction: 0.8, validation: 0.125}
model: {encoder: gae}
train: {epochs: 150, batch_size: 8, learning_rate: 2.0e-3, weight_decay: 0, warmup: 0, schedule: plateau, patience: 30}
