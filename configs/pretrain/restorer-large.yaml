# The restorer for tens of thousands of scans and a GPU. It has not been trained at that size: see docs/restore.md.
model: {encoder: restorer, width: 64, layers: 4}
examples: {regions: 64, stretches: 2}
train: {epochs: 20, batch_size: 64, learning_rate: 0.002}
