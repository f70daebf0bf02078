# Fills in dead regions, steadies short scans and carries scans to other atlases: see docs/restore.md.
model: {encoder: restorer}
train: {epochs: 6, batch_size: 8, learning_rate: 0.005}
