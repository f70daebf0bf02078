# Needs an atlas of 150 regions or more.
description: The autoencoder at 64, 100 and 150 regions (the geometry paper's Table 2)
base: autoencoder-paper
plot: lines
grid:
  Regions:
    64: {autoencoder.regions: 64}
    100: {autoencoder.regions: 100}
    150: {autoencoder.regions: 150}
