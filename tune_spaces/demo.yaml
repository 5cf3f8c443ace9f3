# ckgc sweep
# All six parameters on the generated graph, with a small pretrained language model.
note: This sweep shows the workflow. It is too small to rank settings.
data: demo
preset: default
seeds: [0, 1]
trials: 4
scheduler: asha
resources: {gpu: auto, cpu: 1}
fixed:
  retriever.dim: 128
  backbone.model: HuggingFaceTB/SmolLM2-135M-Instruct
  reranker.name: lora
  reranker.prompt: compact
  reranker.max_train_queries: 24
  reranker.batch_size: 4
  reranker.negatives: 3
  reranker.max_fit_queries: 40
  evaluation.max_queries: 40
search:
  strategy.beta: {choice: [0.5, 1, 2, 4]}
  strategy.lambda_h: {loguniform: [0.03, 1.0]}
  reranker.tau_sch: {choice: [0.7, 0.8, 0.9, 0.99]}
  reranker.lambda_ewc: {choice: [5, 50, 500]}
  reranker.k_ret: {choice: [20, 50, 100]}
  reranker.k_rerank: {choice: [4, 8]}
