# ckgc sweep paal-noise
# A fifth of the training facts is missing, or has head and tail swapped. Test facts stay clean.
data: PS-CKGE-3_1_1
seeds: [0, 1, 2]
variants:
  full: {}
  beta 0: {strategy.beta: 0}
  missing links: {noise.missing: 0.2}
  "missing links, beta 0": {noise.missing: 0.2, strategy.beta: 0}
  inversions: {noise.inverted: 0.2}
  "inversions, beta 0": {noise.inverted: 0.2, strategy.beta: 0}
