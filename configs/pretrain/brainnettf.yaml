# Brain Network Transformer. It has no pretraining: use `finetune … mode=scratch architecture=brainnettf`.
model: {encoder: brainnettf, width: 96, layers: 2, heads: 4, dropout: 0.1}
