# ckgc sweep full
# All six parameters with an 8B backbone, one 24 GB GPU per trial. The prompt is short and queries
# are sampled, so that a trial takes hours and not days: see `ckgc sweep full --dry-run`.
data: FB_CKGE
preset: default
seeds: [0, 1, 2]
trials: 24
scheduler: asha
resources: {gpu: 1, cpu: 2}
fixed:
  backbone.model: Qwen/Qwen3-8B
  reranker.name: lora
  reranker.prompt: compact
  reranker.max_train_queries: 4000
  evaluation.max_queries: 1000
search:
  strategy.beta: {choice: [0.5, 1, 2, 4]}
  strategy.lambda_h: {choice: [0.1, 0.2, 0.4]}
  reranker.tau_sch: {choice: [0.7, 0.8, 0.9, 0.99]}
  reranker.lambda_ewc: {choice: [5, 50, 500]}
  reranker.k_ret: {choice: [50, 100]}
  reranker.k_rerank: {choice: [10, 20, 40]}
