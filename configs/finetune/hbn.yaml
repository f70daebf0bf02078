# The Healthy Brain Network's consensus diagnoses. Only the first diagnosis is read.
description: Depression in HBN
label:
  column: ["Diagnosis_ClinicianConsensus,DX_01", DX_01]
  classes: [control, MDD]
  positive: MDD
  others: leave_out
coding:
  "Diagnosis_ClinicianConsensus,DX_01": &diagnoses {No Diagnosis Given: control, Major Depressive Disorder: MDD}
  DX_01: *diagnoses
columns:
  site: ["MRI_Track,Scan_Location", Scan_Location, site]
  age: ["Basic_Demos,Age", age]
  sex: ["Basic_Demos,Sex", sex]
