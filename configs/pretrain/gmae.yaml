# The diffusion paper's masked autoencoder on graphs, as written: BrainGFM-Diff with GMAE alone.
objective: {kind: gmae}
