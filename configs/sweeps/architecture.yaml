description: Diffusion in the architecture against diffusion in pretraining (the diffusion paper's Figure 4)
plot: lines
grid:
  Model:
    GDT: {base: gdt}
    BrainGFM-Diff: {base: braingfm-diff}
    Brain-HyperGFM-Diff: {base: brain-hypergfm-diff}
    GDT-Diff: {base: gdt-diff}
  People:
    25%: {data.fraction: 0.25}
    50%: {data.fraction: 0.5}
    100%: {data.fraction: 1.0}
