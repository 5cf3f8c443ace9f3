# ckgc sweep larks-layers
data: UMLS
seeds: [0, 1, 2]
fixed:
  guidance.name: larks
  guidance.name_weight: 0
  guidance.keep_if_better: false
search:
  guidance.layer: {grid: [5, 10, 15, 20]}
