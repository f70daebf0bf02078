description: Age from connectivity
label:
  name: age
  column: [age]
  task: regression
unit: visit
