description: Age from connectivity
label:
  column: [age, age_at_scan]
  task: regression
unit: visit
