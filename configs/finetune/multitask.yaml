# The blocks of Gonzalez-Castillo et al. (2015). Each is scored, and folds go by person.
description: Four cognitive states in the multitask cohort
label:
  name: cognitive state
  column: task
  classes: [rest, memory, video, math]
unit: scan
