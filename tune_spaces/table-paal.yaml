# ckgc sweep table-paal
# The PAAL paper's main table, on its base.
data: [ENTITY, RELATION, FACT, HYBRID, GraphEqual, GraphHigher, GraphLower, PS-CKGE-4_1, PS-CKGE-3_1_1]
preset: transe-200
seeds: [0, 1, 2]
variants:
  finetune: {strategy.name: finetune}
  retrain: {strategy.name: retrain}
  pnn: {strategy.name: pnn}
  cwr: {strategy.name: cwr}
  gem: {strategy.name: gem}
  emr: {strategy.name: emr}
  si: {strategy.name: si}
  ewc: {strategy.name: ewc}
  lkge: {strategy.name: lkge}
  incde: {strategy.name: incde}
  fastkge: {strategy.name: fastkge}
  paal: {strategy.name: paal}
