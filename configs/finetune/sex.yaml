# Studies number the sexes differently, so a number is read only where the table shows which study it is from.
# For any other, add your own, as in coding.sex.1=M coding.sex.2=F.
description: Sex from connectivity
label:
  name: sex
  column: [sex, 31-0.0, p31, f.31.0.0]
  classes: [F, M]
  positive: M
coding:
  sex: &words {female: F, male: M, woman: F, man: M, girl: F, boy: M, unknown: null, other: null, intersex: null, U: null, O: null, X: null, NR: null}
  PTGENDER: {1: M, 2: F, -1: null, -4: null}                         # ADNI
  demo_sex_v2: {1: M, 2: F, 3: null, 4: null, 777: null, 999: null}  # ABCD, to release 5
  ab_g_stc__cohort_sex: {1: M, 2: F}                                 # ABCD, from release 6
  "Basic_Demos,Sex": {0: M, 1: F}                                    # HBN
  31-0.0: &biobank {<<: *words, 0: F, 1: M}                          # UK Biobank
  p31: *biobank
  f.31.0.0: *biobank
coding_beside:
  DX_GROUP: {SEX: {1: M, 2: F}}         # ABIDE
  ADHD Measure: {Gender: {0: F, 1: M}}  # ADHD-200
  AgeatEntry: {GENDER: {1: M, 2: F}}    # OASIS-3
