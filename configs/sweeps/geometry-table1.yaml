# Every row has one setting, and none is tuned. All but the two ridges have the same regions and latent size.
description: The geometry paper's Table 1
base: autoencoder-paper
grid:
  Model:
    Geometry autoencoder: {}
    GRALE: {base: grale}
    GAE: {base: gae}
    Graphite: {base: graphite}
    GATE: {base: gate}
    GraphMAE: {base: graphmae}
    UMAP: {method: umap}
    parcelle autoencoder: {base: autoencoder}
    PCA: {method: pca}
    Pearson ridge: {method: pearson}
    Tangent ridge: {method: tangent}
