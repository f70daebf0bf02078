# B-SNIP. Its releases differ in their columns, so check these against yours. Other groups are left out.
description: Schizophrenia in B-SNIP
label:
  name: schizophrenia
  column: [diagnosis, phenotype, group]
  classes: [control, schizophrenia]
  positive: schizophrenia
  others: leave_out
coding:
  diagnosis: &groups {HC: control, NC: control, CON: control, Healthy Control: control, SZ: schizophrenia, SZP: schizophrenia}
  phenotype: *groups
  group: *groups
