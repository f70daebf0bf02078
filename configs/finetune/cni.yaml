# The CNI 2019 challenge.
description: ADHD in the CNI challenge
label:
  column: [diagnosis, DX]
  classes: [control, ADHD]
  positive: ADHD
