# A preset starts from its `base`, applies `set`, then each `when` whose condition holds.
# The defaults in settings.py lie under all of them.

default:
  when:
    retriever.scorer=transe: &distance
      retriever.dim: 256
      retriever.negatives: 128
      retriever.init_scale: 0.02
      retriever.learning_rate: 0.04
      retriever.n3: 0
    retriever.scorer=rotate:
      <<: *distance
      retriever.learning_rate: 0.1
    retriever.scorer=conve:
      retriever.dim: 128
      retriever.n3: 0
      retriever.init_scale: 0.05
      retriever.learning_rate: 0.05
      retriever.dropout: 0.2
    reranker.name=graph:
      reranker.k_rerank: 100

accurate:
  base: default
  set:
    retriever.dim: 1024
    retriever.epochs: 12
    retriever.negatives: 1024

# The base that the continual embedding papers share.
transe-200:
  set:
    retriever.scorer: transe
    retriever.dim: 200
    retriever.normalize: true
    retriever.loss: margin
    retriever.margin: 8
    retriever.negatives: 10
    retriever.negative_group: 16
    retriever.popular_negatives: 0
    retriever.balance: 0
    retriever.batch_size: 4096
    retriever.min_steps: 1
    retriever.optimizer: adam
    retriever.learning_rate: 1e-4
    retriever.decay: 0
    retriever.init_scale: 0.02
    retriever.n3: 0
    retriever.relation_loss: 0
    retriever.self_answers: false
    retriever.penalty_scale: step
    retriever.epochs: 200
    retriever.sparse_boost: 1
    retriever.patience: 3
    retriever.tolerance: 0
    retriever.check_every: 1
    strategy.name: finetune
  when:
    retriever.scorer=transe: {retriever.inverse: negated}
    retriever.scorer=rotate: {retriever.inverse: negated}
    strategy.name=ewc: {strategy.weight: 0.1}
    strategy.name=si: {strategy.weight: 0.1}
    # Under a strong pull, one epoch gains less than a validation sample's noise.
    strategy.name=lkge: {strategy.pull: 0.01, strategy.rebuild: 0.1, retriever.check_every: 5}
    strategy.name=incde:
      retriever.batch_size: 2048
      retriever.patience: 5
      strategy.frozen_epochs: 20
      strategy.weight: 0.01
    strategy.name=fastkge: {strategy.learning_rate: 0.1}
    strategy.name=paal: {strategy.lambda_h: 0.01, strategy.by_count: false, retriever.check_every: 5}

paper-paal:
  base: transe-200
  set:
    strategy.name: paal

paper-lora:
  base: default
  set:
    retriever.scorer: rotate
    retriever.loss: adversarial
    retriever.self_answers: false
    retriever.popular_negatives: 0
    retriever.balance: 0
    strategy.name: finetune
    backbone.model: zai-org/chatglm3-6b
    reranker.name: lora
    reranker.prompt: paper
    reranker.fusion: 1
    reranker.held_out: 0
    reranker.miss_behind_k_ret: true
    reranker.max_train_queries: null
    reranker.gradient_batches: 200
    reranker.learning_rate: 2e-4
    reranker.schema_learning_rate: 5e-5

paper-larks:
  base: transe-200
  set:
    retriever.check_every: 3
    retriever.patience: 5
    strategy.name: lkge
    backbone.model: Qwen/Qwen3-8B
    guidance.name: larks
    guidance.rank: 256
    guidance.facts: 8
    guidance.name_weight: 0
    guidance.keep_if_better: false
