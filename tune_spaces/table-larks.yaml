# ckgc sweep table-larks
# The LarKS paper's lifelong table.
data: [ENTITY, RELATION, FACT, HYBRID, GraphEqual, GraphHigher, GraphLower]
preset: transe-200
seeds: [0, 1, 2]
resources: {gpu: 1}
variants:
  snapshot: {strategy.name: snapshot}
  finetune: {strategy.name: finetune}
  pnn: {strategy.name: pnn}
  cwr: {strategy.name: cwr}
  fastkge: {strategy.name: fastkge}
  gem: {strategy.name: gem}
  emr: {strategy.name: emr}
  ewc: {strategy.name: ewc}
  si: {strategy.name: si}
  lkge: {strategy.name: lkge}
  incde: {strategy.name: incde}
  LarKS: {preset: paper-larks}
