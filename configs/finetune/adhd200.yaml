# ADHD-200's phenotype tables. The three subtypes are one class.
description: ADHD in ADHD-200
label:
  name: ADHD
  column: [DX, diagnosis]
  classes: [control, ADHD]
  positive: ADHD
coding:
  DX: {0: control, 1: ADHD, 2: ADHD, 3: ADHD, pending: null, withheld: null}
  Gender: {0: F, 1: M}
