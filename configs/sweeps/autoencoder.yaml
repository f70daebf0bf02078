# The validation loss is the reconstruction MSE.
description: The autoencoder's ablations (the geometry paper's Table 2)
base: autoencoder-paper
grid:
  Model:
    full: {}
    no alignment: {autoencoder.align: false}
    no edge conditioning: {autoencoder.encoder.edge_conditioning: false}
    no memory: {autoencoder.decoder.memory: false}
    edge-only: {autoencoder.nodes: constant}
    graph measures: {autoencoder.nodes: measures}
