# The Human Connectome Project's working-memory blocks, cut by `parcelle ingest --events`. For all eight kinds of
# block, set coding={} label.classes=null.
description: Working-memory load in HCP
label:
  name: working-memory load
  column: [trial_type, condition]
  classes: [0-back, 2-back]
  positive: 2-back
  others: leave_out
coding:
  trial_type: &loads
    0bk_body: 0-back
    0bk_faces: 0-back
    0bk_places: 0-back
    0bk_tools: 0-back
    2bk_body: 2-back
    2bk_faces: 2-back
    2bk_places: 2-back
    2bk_tools: 2-back
  condition: *loads
columns:
  age: [Age_in_Yrs, Age]
unit: scan
