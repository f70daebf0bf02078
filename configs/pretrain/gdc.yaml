# Graph diffusion convolution. It has no pretraining: use `finetune … mode=scratch architecture=gdc`.
model: {encoder: gdc, width: 96, layers: 2, dropout: 0.1, readout: mean}
