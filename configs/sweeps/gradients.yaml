description: The number of functional gradients (the geometry paper's Appendix C)
base: autoencoder-paper
plot: lines
grid:
  Gradients:
    5: {autoencoder.gradients: 5}
    10: {autoencoder.gradients: 10}
    20: {autoencoder.gradients: 20}
    30: {autoencoder.gradients: 30}
