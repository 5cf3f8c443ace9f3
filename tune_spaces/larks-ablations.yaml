# ckgc sweep larks-ablations
# The paper's method alone: without our name scorer, and without falling back on the unguided model.
data: UMLS
seeds: [0, 1, 2]
fixed:
  guidance.name: larks
  guidance.name_weight: 0
  guidance.keep_if_better: false
variants:
  full: {}
  without GT: {guidance.granularity: 0}
  without RA: {guidance.alignment: 0}
  without the schedule: {guidance.schedule: false}
  Emb: {guidance.embedding_pull: 0.01}
  with the name scorer: {guidance.name_weight: null}
  without LarKS: {guidance.name: none}
