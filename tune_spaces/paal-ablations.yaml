# ckgc sweep paal-ablations
data: PS-CKGE-3_1_1
seeds: [0, 1, 2]
variants:
  full: {}
  without SAA: {strategy.anchors: false}
  without CMA: {strategy.calibration: false}
  without HOA: {strategy.lambda_h: 0}
  without ROA: {strategy.lambda_r: 0}
  without PAAL: {strategy.lambda_h: 0, strategy.lambda_r: 0}
  beta 0: {strategy.beta: 0}  # a constant α: the pull without any alignment
