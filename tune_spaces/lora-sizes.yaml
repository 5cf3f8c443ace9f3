# ckgc sweep lora-sizes
# The k_ret × k_rerank table.
data: FB_CKGE
seeds: [0, 1, 2]
scheduler: none
fixed:
  reranker.name: lora
  reranker.max_train_queries: 4000
  evaluation.max_queries: 1000
search:
  reranker.k_ret: {grid: [50, 100]}
  reranker.k_rerank: {grid: [20, 40, 80]}
