# Brain-HyperGFM in the diffusion paper's Table 1, as this project reads it: random dropping and masking,
# a mean readout, and no diffusion of inputs, latents or targets.
graph: {structure: hypergraph}
model: {encoder: transformer, diffuse_input: false, readout: mean}
objective: {kind: gcl+gmae, guidance: 0}
gmae: {diffuse_latents: false, diffuse_target: false}
