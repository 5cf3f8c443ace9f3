# ckgc sweep retriever --data FB_CKGE
# PAAL's two weights. It needs no language model and no download.
data: demo
preset: default
seeds: [0, 1, 2]
trials: 12
scheduler: asha
resources: {gpu: auto, cpu: 1}
search:
  strategy.beta: {choice: [0.5, 1, 2, 4]}
  strategy.lambda_h: {loguniform: [0.03, 1.0]}
