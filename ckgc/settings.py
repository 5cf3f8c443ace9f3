"""Every choice that moves a result. The defaults are the preset `default`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, model_validator

from ckgc.data.settings import DataSettings
from ckgc.strict import Strict

Count = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]

# A setting is part of the key of every shared result, unless one of these marks says otherwise.
NOT_IN_FIRST_SESSION = "has no effect in session 0"
NOT_IN_TRAINING = "has no effect on what is trained"


class NoiseSettings(Strict):
    missing: Dropout = 0.0
    """The share of training facts withheld from the learner, to test robustness."""
    inverted: Share = 0.0
    """The share of training facts given to the learner with head and tail swapped."""


class RetrieverSettings(Strict):
    scorer: Literal["complex", "rotate", "transe", "distmult", "conve"] = "complex"
    """The scoring function."""
    dim: Annotated[int, Field(ge=4, le=16384, multiple_of=2)] = 512
    """Real numbers per embedding."""
    epochs: Annotated[int, Field(ge=0)] = 8
    """The most epochs per session."""
    sparse_boost: Annotated[float, Field(ge=1)] = 2.0
    """A sparse or tiny graph gets up to this many times the epochs, and a sparse one more N3. 1 turns that off."""
    loss: Literal["softmax", "margin", "adversarial"] = "softmax"
    """`adversarial` is self-adversarial negative sampling."""
    margin: Weight = 8.0
    """The margin of the margin and adversarial losses."""
    negatives: Count = 512
    """Negatives per query. All entities are used where there are no more than this."""
    negative_group: Count | None = None
    """How many queries share one draw of negatives. The whole batch when unset."""
    popular_negatives: Dropout = 0.5
    """The share of negatives drawn by fact count and not uniformly. The softmax corrects for it."""
    balance: Weight = 0.5
    """How far the softmax corrects for a session's bias towards its own entities: 0 not, 1 fully."""
    batch_size: Count = 1024
    """Queries per step. Each fact gives two queries."""
    min_steps: Count = 16
    """A small session takes smaller batches, down to 128 queries, to have this many steps per epoch."""
    optimizer: Literal["adagrad", "adam"] = "adagrad"
    """Adagrad updates touched rows and keeps its state across sessions. Adam is dense, and new each session."""
    learning_rate: Rate = 0.25
    """The step size of the embedding tables."""
    decay: Share = 0.95
    """The share of the learning rate that is gone by a session's last epoch."""
    network_learning_rate: Rate = 0.003
    """Adam's step size for ConvE's layers."""
    init_scale: Rate = 0.001
    """The standard deviation of new rows."""
    n3: Weight = 0.05
    """The weight of the N3 regulariser."""
    relation_loss: Weight = 0.0
    """The weight of predicting a fact's relation, for `complex` and `distmult`."""
    dropout: Dropout = 0.0
    """Dropout on the query vector."""
    normalize: bool = False
    """Score with unit-length rows."""
    inverse: Literal["learned", "negated"] = "learned"
    """Head queries use a relation row of their own, or for `transe` and `rotate` the relation's negative."""
    self_answers: bool = True
    """Rank a query's own entity last where the relation has almost no self loops, and first where most are."""
    penalty_scale: Literal["epoch", "step"] = "epoch"
    """A strategy's penalty counts once per epoch against the summed loss, or as in the papers once per step."""
    patience: Count | None = 2
    """Stop after this many failed validation checks in a row, and go back to the last good one. Unset never does."""
    tolerance: Share = 0.01
    """A check fails when its MRR is this far below the best. A sample's noise must not cut the decay short."""
    check_every: Count = 4
    """Epochs between validation checks."""
    precision: Literal["auto", "fp32"] = "auto"
    """`auto` multiplies in bf16 during training where the hardware does so natively. Ranking is always fp32."""

    @model_validator(mode="after")
    def _has_an_inverse(self) -> Self:
        if self.inverse == "negated" and self.scorer not in ("transe", "rotate"):
            raise ValueError(f"retriever.inverse must be learned for {self.scorer}")
        return self


class StrategySettings(Strict):
    """Each strategy adds its own options to these."""

    name: str = "paal"
    """The continual method."""


class GuidanceSettings(Strict):
    name: Literal["none", "larks"] = "none"
    """Guide the retriever with knowledge elicited from the backbone."""
    layer: Count = 5
    """The layer whose output at a name's last token is the entity's state."""
    rank: Count | None = 32
    """Principal directions of the entity states that a relation map covers. Unset is the exact Jacobian."""
    facts: Count = 2
    """Training facts that each relation map is averaged over."""
    tries: Count = 2
    """Facts tried for each one needed, before the LM's wrong answer is accepted."""
    templates: Count = 2
    """N: templates that the LM writes for each relation."""
    examples: Count = 3
    """M: the nearest seed relations, shown to the LM as examples."""
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The sentence embedder: a hub name or a folder."""
    correction: Rate = 2.25
    """λ_corr, which scales the Jacobian."""
    granularity: Weight = 1.0
    """λ_α at the start; 0 removes the granularity loss."""
    alignment: Weight = 0.1
    """λ_β at the end; 0 removes the alignment loss."""
    schedule: bool = True
    """Shift the weight from granularity to alignment. Off holds both at their mean."""
    schedule_start: Share = 0.0
    """The share of the session's epochs at which the shift starts."""
    schedule_end: Share = 0.8
    """The share of the session's epochs at which it ends."""
    margin: Weight = 6.0
    """γ of the alignment loss."""
    name_weight: Weight | None = None
    """The weight of our name scorer. Fitted on validation facts when unset; 0 leaves it out, as in the paper."""
    embedding_pull: Weight = 0.0
    """The "Emb" ablation: above 0, a pull to sentence embeddings of the names replaces elicitation."""
    learning_rate: Rate = 0.001
    """Adam's step size for the adapters."""
    eta: Share | None = None
    """η, the scorer's share of the query vector. Fitted on validation facts when unset."""
    keep_if_better: bool = True
    """Also train the session unguided, and keep the model that validation prefers."""


class BackboneSettings(Strict):
    model: str | None = None
    """A hub name or a folder. When unset, Qwen3-8B on a GPU and SmolLM2-135M-Instruct on a CPU."""
    quantize: Literal["none", "nf4"] = "none"
    """4-bit weights, through bitsandbytes."""
    dtype: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` is bf16 where the hardware multiplies it natively."""
    token_budget: Annotated[int, Field(ge=64)] | None = None
    """Tokens per forward pass. Fitted to the device's memory when unset."""
    checkpointing: bool | None = None
    """Recompute activations in the backward pass. When unset, only where memory demands it."""

    def for_device(self, device_type: str) -> Self:
        default = "Qwen/Qwen3-8B" if device_type == "cuda" else "HuggingFaceTB/SmolLM2-135M-Instruct"
        folder = Path(self.model or default).expanduser()
        return self.model_copy(update={"model": str(folder.resolve()) if folder.is_dir() else self.model or default})


class RerankerSettings(Strict):
    name: Literal["none", "lora", "graph", "graph+lora"] = "none"
    """`graph+lora` gives the LM's score to the graph reranker as one more feature."""
    k_ret: Annotated[int, Field(ge=2, le=10_000)] = 100
    """Candidates retrieved. The LM's training negatives are drawn from them."""
    k_rerank: Annotated[int, Field(ge=1), NOT_IN_TRAINING] = 40
    """Candidates reranked: at most `k_ret`."""
    k_scored: Annotated[Count | None, NOT_IN_TRAINING] = None
    """Candidates that the LM scores, if more than `k_rerank`. A sweep sets it so that its trials share scores."""
    miss_behind_k_ret: Annotated[bool, NOT_IN_TRAINING] = False
    """Count an answer behind `k_ret` as a miss, as the paper does."""
    fusion: Annotated[Share | None, NOT_IN_TRAINING] = None
    """The LM's share of the final score. Fitted on validation facts when unset."""
    max_fit_queries: Annotated[Count, NOT_IN_TRAINING] = 500
    """Validation queries per session that the fusion weight is fitted on."""
    max_train_queries: Annotated[int, Field(ge=0)] | None = 20_000
    """The LM's training queries per session. Unset is all of them, and 0 leaves the LM untrained."""
    prompt: Literal["compact", "paper"] = "paper"
    """The compact prompt puts the candidate last and costs a third as much, but a small LM scored lower with it."""
    max_name_length: Annotated[int, Field(ge=8, le=2000)] = 100
    """Names are cut to this many characters in prompts."""
    held_out: Dropout = 0.2
    """The share of a session's facts that the LM trains on, unseen by the retriever that picks their negatives.
    0 trains on all of them with the main retriever, as the paper does."""
    negatives: Count = 7
    """Negatives per training query."""
    batch_size: Count = 8
    """Queries per step. Gradients accumulate over as many passes as the token budget needs."""
    epochs: Count = 1
    """Passes over the training queries."""
    rank: Count = 8
    """The rank of a Session-LoRA."""
    alpha: Rate = 16.0
    """LoRA's scaling numerator."""
    dropout: Dropout = 0.05
    """LoRA dropout."""
    targets: Literal["attention", "all"] = "attention"
    """Adapt the attention's projections, or every linear layer of the blocks."""
    learning_rate: Rate = 2e-4
    """The step size of the Session-LoRA."""
    schema_learning_rate: Rate = 5e-5
    """The step size of the Schema-LoRA."""
    d_sch: Count = 16
    """The width of the schema space."""
    tau_sch: Annotated[float, Field(gt=0, le=1)] = 0.95
    """τ_sch: the spectral energy that the schema basis keeps."""
    max_schema_rank: Count = 32
    """The most directions in the schema basis."""
    warmup_steps: Count = 200
    """Steps before Session-EWC and OGP start: at most 30% of the session's."""
    lambda_ewc: Weight = 50.0
    """λ_ewc; 0 removes Session-EWC."""
    history_rank: Annotated[int, Field(ge=0)] = 16
    """Old gradient directions that OGP projects out per layer; 0 removes OGP."""
    gradient_batches: Count = 16
    """The most batches that the Fisher diagonal, and then the gradient history, are estimated on."""
    schema_adapter: bool = True
    """Off removes the Schema-LoRA."""
    session_adapter: bool = True
    """Off removes the Session-LoRAs."""
    graph_queries: Annotated[Count, NOT_IN_TRAINING] = 60_000
    """Validation queries that the graph reranker is fitted on."""
    graph_candidates: Annotated[int, Field(ge=0, le=1000), NOT_IN_TRAINING] = 20
    """Candidates that the graph reranker adds to the window: those that the best paths reach."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.name != "none" and self.k_rerank > self.k_ret:
            raise ValueError(f"reranker.k_rerank ({self.k_rerank}) must be at most reranker.k_ret ({self.k_ret})")
        if not (self.schema_adapter or self.session_adapter):
            raise ValueError("reranker.schema_adapter and reranker.session_adapter cannot both be off")
        return self


class EvaluationSettings(Strict):
    max_queries: Count | None = None
    """A sample of queries per session and split. Unset means all."""
    update_queries: Count = 40_000
    """After `update`, the old sessions are evaluated on a sample of this total size per split."""
    memory_mb: Count = 256
    """The most memory for one chunk of scores."""


class Settings(Strict):
    data: DataSettings = DataSettings()
    noise: NoiseSettings = NoiseSettings()
    retriever: RetrieverSettings = RetrieverSettings()
    strategy: SerializeAsAny[StrategySettings]
    guidance: GuidanceSettings = GuidanceSettings()
    backbone: BackboneSettings = BackboneSettings()
    reranker: RerankerSettings = RerankerSettings()
    evaluation: EvaluationSettings = EvaluationSettings()

    @property
    def needs_backbone(self) -> bool:
        return self.guidance.name != "none" or "lora" in self.reranker.name

    def for_device(self, device_type: str) -> Self:
        """With the backbone named, so that a stored run means the same on any machine."""
        if not self.needs_backbone:
            return self
        return self.model_copy(update={"backbone": self.backbone.for_device(device_type)})

    def dotted(self) -> dict[str, Any]:
        return flatten(self.model_dump())


def flatten(nested: Mapping[str, Any], joint: str = ".") -> dict[str, Any]:
    """{"a": {"b": 1}} as {"a.b": 1}. Keys that are dotted already stay as they are."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}{joint}{name}": each for name, each in value.items()}
        else:
            flat[str(key)] = value
    return flat


def relevant(section: Strict, *marks: str) -> dict[str, Any]:
    """The section's values, less those that carry one of the marks."""
    marked = {name for name, field in type(section).model_fields.items() if any(m in field.metadata for m in marks)}
    return section.model_dump(exclude=marked)
