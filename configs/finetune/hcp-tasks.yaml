# The Human Connectome Project's seven tasks. Twins share a fold if the restricted table's Family_ID is there.
description: Seven tasks in HCP
label:
  name: HCP task
  column: task
  classes: [emotion, gambling, language, motor, relational, social, WM]
coding:
  task: {REST: rest, REST1: rest, REST2: rest}
columns:
  age: [Age_in_Yrs, Age]
unit: scan
