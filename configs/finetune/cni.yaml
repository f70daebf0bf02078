# The CNI 2019 challenge.
description: ADHD in the CNI challenge
label:
  name: ADHD
  column: [diagnosis, DX]
  classes: [control, ADHD]
  positive: ADHD
