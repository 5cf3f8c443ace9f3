# ckgc sweep table-lora
# The Schema-/Session-LoRA paper's continual table. Its own row trains a 6B model on every query:
# look at --dry-run first.
data: [FB_CKGE, WN_CKGE]
preset: transe-200
seeds: [0, 1, 2]
resources: {gpu: 1}
variants:
  pnn: {strategy.name: pnn}
  cwr: {strategy.name: cwr}
  gem: {strategy.name: gem}
  emr: {strategy.name: emr}
  si: {strategy.name: si}
  ewc: {strategy.name: ewc}
  lkge: {strategy.name: lkge}
  fastkge: {strategy.name: fastkge}
  Schema-/Session-LoRA: {preset: paper-lora}
