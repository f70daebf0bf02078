# The geometry paper's networks, learning what a factor model that starts from PCA leaves.
# 70% of the people train, 10% validate, and 20% stay unseen for `parcelle analyze`.
data: {fraction: 0.8, validation: 0.125}
model: {encoder: autoencoder}
autoencoder: {factors: true}
train:
  epochs: 16
  batch_size: 32
  learning_rate: 7.0e-4
  weight_decay: 0
  patience: 8
