description: A search around the default config
base: default
search:
  trials: 20
  space:
    train.learning_rate: {low: 0.0001, high: 0.005, log: true}
    gmae.rate: {low: 0.1, high: 0.7}
    gmae.structure_weight: {low: 0.0, high: 1.0}
    objective.guidance: {low: 0.0, high: 1.0}
    model.layers: {low: 1, high: 3}
