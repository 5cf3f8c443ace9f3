# ckgc sweep baselines --data ENTITY
# Every strategy on the default base. With `preset: transe-200` it is the base of the papers.
data: ENTITY
seeds: [0, 1, 2]
variants:
  snapshot: {strategy.name: snapshot}
  finetune: {strategy.name: finetune}
  retrain: {strategy.name: retrain}
  pnn: {strategy.name: pnn}
  cwr: {strategy.name: cwr}
  ewc: {strategy.name: ewc}
  si: {strategy.name: si}
  emr: {strategy.name: emr}
  gem: {strategy.name: gem}
  lkge: {strategy.name: lkge}
  incde: {strategy.name: incde}
  fastkge: {strategy.name: fastkge}
  paal: {strategy.name: paal}
