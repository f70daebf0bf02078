description: Age from connectivity
label:
  column: [age, age_at_scan, age_years]
  task: regression
unit: visit
