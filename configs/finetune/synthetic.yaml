# For the cohorts of `parcelle synth`.
description: A planted disorder in a synthetic cohort
label:
  name: planted disorder
  column: diagnosis
  classes: [control, patient]
  positive: patient
