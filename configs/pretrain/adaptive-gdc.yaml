# GDC with learned diffusion times. It has no pretraining: use `finetune … mode=scratch architecture=adaptive-gdc`.
model: {encoder: adaptive_gdc, width: 96, layers: 2, dropout: 0.1, readout: mean}
