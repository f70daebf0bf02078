# `autoencoder` with the geometry paper's sizes for task scans. 100 regions and tangent scores tell tasks apart
# better. To rebuild matrices better instead, add autoencoder.factor_scores=pearson.
# Add autoencoder.dynamics.enabled=true for the fused latent.
data: {fraction: 0.8, validation: 0.125}
model: {encoder: autoencoder}
autoencoder:
  regions: 100
  factors: true
  factor_scores: tangent
  gradients: 30
  latents: 32
  decoder: {memory_width: 64, region_width: 64}
train:
  epochs: 5
  batch_size: 32
  learning_rate: 7.0e-4
  weight_decay: 0
  patience: 5
