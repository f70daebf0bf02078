# SUDMEX CONN's participants.tsv (OpenNeuro ds003346).
description: Cocaine use disorder in SUDMEX CONN
label:
  name: cocaine use disorder
  column: [group, diagnosis]
  classes: [control, CUD]
  positive: CUD
coding:
  group: {1: control, 2: CUD, HC: control}
