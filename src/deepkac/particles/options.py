"""The options of `simulate` and `fit` that are one of a few words."""

from deepkac.core.errors import choose

_CHOICES = {
    "scheme": ("euler", "tamed"),
    "estimator": ("corrected", "euler", "single_path"),
    "errors": ("time", "independent"),
    "history": ("auto", "entry", "unknown"),
}


def check_choices(**choices: str) -> None:
    for option, choice in choices.items():
        choose(option, choice, dict.fromkeys(_CHOICES[option]))
