# A smaller share's people are among a larger one's.
description: The amount of pretraining data
base: default
plot: lines
grid:
  People:
    10%: {data.fraction: 0.1}
    25%: {data.fraction: 0.25}
    50%: {data.fraction: 0.5}
    100%: {data.fraction: 1.0}
