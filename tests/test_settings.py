import pytest

from ckgc import UserError
from ckgc.presets import from_dotted, presets, resolve
from ckgc.retrieve.strategies import BUILT_IN
from ckgc.store import adapter_family, retriever_family


@pytest.mark.parametrize("preset", presets())
@pytest.mark.parametrize("strategy", BUILT_IN)
def test_every_preset_takes_every_strategy_and_survives_being_stored(preset, strategy):
    settings = resolve(preset, {"strategy.name": strategy})
    assert settings.strategy.name == strategy
    assert from_dotted(settings.dotted()) == settings


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"strategy.lamda_h": 1}, "Did you mean strategy.lambda_h"),
        ({"k_ret": 10}, "Did you mean reranker.k_ret"),
        ({"strategy.name": "finetune", "strategy.beta": 1}, "strategy.beta for the strategy finetune"),
        ({"strategy.name": "lkg"}, "Did you mean lkge"),
        ({"retriever.dim": "big"}, "retriever.dim = 'big'"),
        ({"retriever.epochs": True}, "retriever.epochs = True"),
        ({"strategy.beta": "nan"}, "finite"),
        ({"retriever.scorer": "tucker"}, "'complex', 'rotate'"),
        ({"reranker.name": "lora", "reranker.k_ret": 10}, r"k_rerank \(40\) must be at most"),
    ],
)
def test_a_bad_setting_is_named(values, message):
    with pytest.raises(UserError, match=message):
        resolve("default", values)


def test_values_as_people_type_them():
    typed = resolve(
        "default",
        {
            "retriever.scorer": "RotatE",
            "strategy.name": "PAAL",
            "strategy.lambda_h": "1e-2",
            "retriever.patience": "none",
        },
    )
    assert typed == resolve(
        "default", {"retriever.scorer": "rotate", "strategy.lambda_h": 0.01, "retriever.patience": None}
    )


def test_a_users_value_beats_the_presets():
    assert resolve("paper-paal").strategy.lambda_h == 0.01
    assert resolve("paper-paal", {"strategy": {"lambda_h": 3}}).strategy.lambda_h == 3


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_a_setting_is_in_the_key_of_shared_results_unless_declared_irrelevant():
    base = resolve("default", {"reranker.name": "lora", "guidance.name": "larks"})
    ignored = {"first": set(), "later": set(), "adapters": set()}
    for section, values in base.model_dump().items():
        for name in values:
            changed = base.model_copy(
                update={
                    section: getattr(base, section).model_copy(update={name: None if values[name] is not None else 1})
                }
            )
            for stage, family in {
                "first": lambda s: retriever_family(s, 0),
                "later": lambda s: retriever_family(s, 1),
                "adapters": adapter_family,
            }.items():
                if (
                    family(changed) == family(base)
                    and section != "evaluation"
                    and (section != "reranker" or stage == "adapters")
                ):
                    ignored[stage].add(name)
    assert ignored["later"] == set()
    assert ignored["first"] == {"beta", "lambda_h", "lambda_r", "lambda_a", "tau", "by_count", "anchors", "calibration"}
    assert ignored["adapters"] == {
        "tau_sch",
        "k_rerank",
        "k_scored",
        "miss_behind_k_ret",
        "fusion",
        "max_fit_queries",
        "graph_queries",
        "graph_candidates",
    }
