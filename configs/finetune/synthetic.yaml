# For the cohorts of `parcelle synth`.
description: A planted disorder in a synthetic cohort
label:
  column: diagnosis
  classes: [control, patient]
  positive: patient
