description: The pretrained graph models of the diffusion paper's Table 1
grid:
  Model:
    BrainGFM: {base: braingfm}
    Brain-HyperGFM: {base: brain-hypergfm}
    Pretrained GDT: {base: gdt}
    BrainGFM-Diff: {base: braingfm-diff}
    Brain-HyperGFM-Diff: {base: brain-hypergfm-diff}
    Pretrained GDT-Diff: {base: gdt-diff}
