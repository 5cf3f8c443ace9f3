# ckgc sweep lora-ablations
# The LM ranks the window alone, or a fitted weight of 0 could hide every difference.
data: FB_CKGE
seeds: [0, 1, 2]
fixed:
  reranker.name: lora
  reranker.fusion: 1
  reranker.max_train_queries: 4000
  evaluation.max_queries: 1000
variants:
  full: {}
  without Schema-LoRA: {reranker.schema_adapter: false}
  without Session-LoRA: {reranker.session_adapter: false}
  without OGP: {reranker.history_rank: 0}
  without Session-EWC: {reranker.lambda_ewc: 0}
