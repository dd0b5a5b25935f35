"""What a Hugging Face model was made to do, from the name of its class or of its adapter's task."""

import re
from typing import Literal

from leakgrid.utils.errors import InputError

Task = Literal["CausalLM", "SequenceClassification", "ImageClassification"]

AUDITED: dict[str, Task] = {
    "SequenceClassification|SEQ_CLS": "SequenceClassification",
    "ImageClassification": "ImageClassification",
}
SEQUENCE_TO_SEQUENCE, HEADLESS = "a sequence-to-sequence model", "an encoder with no head"
REFUSED = {
    "MaskedLM|ForPreTraining": "a masked language model",
    "SEQ_2_SEQ": SEQUENCE_TO_SEQUENCE,
    "TokenClassification|TOKEN_CLS": "a classifier of tokens",
    "QuestionAnswering|QUESTION_ANS": "a model that picks answers out of a text",
    "MultipleChoice": "a multiple-choice model",
    "FEATURE_EXTRACTION": HEADLESS,
}


def task_of(name: str, model: str, causal: bool = True, encoder_decoder: bool = False) -> Task:
    """`causal` says whether its architecture has a causal form, and `model` stands for it in a refusal.

    >>> task_of("BertForSequenceClassification", "mine")
    'SequenceClassification'
    """
    if task := next((task for pattern, task in AUDITED.items() if re.search(pattern, name)), None):
        return task
    kind = next((kind for pattern, kind in REFUSED.items() if re.search(pattern, name)), None)
    if causal and not kind:
        return "CausalLM"
    other = HEADLESS if name.endswith("Model") else "neither a classifier nor a causal language model"
    kind = kind or (SEQUENCE_TO_SEQUENCE if encoder_decoder else other)
    raise InputError(
        f"{model} is {kind} ({name}); leakgrid audits causal language models, and classifiers of whole texts "
        "or of pictures"
    )
