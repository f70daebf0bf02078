# OASIS-3's form B4, ingested with --nearest-visit. Dementia is a global Clinical Dementia Rating above 0.
description: Dementia in OASIS-3
label:
  name: dementia
  column: [CDRTOT, cdr]
  classes: [control, dementia]
  positive: dementia
coding:
  CDRTOT: &rating {0: control, 0.5: dementia, 1: dementia, 2: dementia, 3: dementia}
  cdr: *rating
  GENDER: {1: M, 2: F}
columns:
  age: [age at visit, age]
unit: visit
