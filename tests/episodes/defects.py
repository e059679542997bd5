"""Defects of state and length, for any decoder in Optimum's layout."""

import numpy as np


def past_of(inputs):
    return inputs["past_key_values.0.key"].shape[2]


def new_of(inputs):
    return inputs["input_ids"].shape[1]


def each(prefix, change):
    return lambda values: {n: change(x) for n, x in values.items() if n.startswith(prefix)}


def zeroed_when(test, prefix="logits"):
    zeroed = each(prefix, np.zeros_like)
    return {"after": lambda inputs, outputs: zeroed(outputs) if test(inputs) else {}}


def positions(change):
    return {"before": lambda inputs: {"position_ids": change(inputs["position_ids"], inputs)}}


def mask(change):
    return {"before": lambda inputs: {"attention_mask": change(inputs["attention_mask"], inputs)}}


def _first_sample(x):
    return np.repeat(x[:1], len(x), 0)


# Each with the episode and the step at which it first shows.
DEFECTS = {
    "zeroed outputs on an empty past": (zeroed_when(lambda x: not past_of(x)), "a prompt,", 0),
    "a cache that is written as zeros": (zeroed_when(lambda x: True, "present"), "a prompt,", 0),
    "a cache that is read as zeros": ({"before": each("past_", np.zeros_like)}, "a prompt,", 1),
    "a cache that is off by one": (
        {"before": each("past_", lambda x: np.roll(x, 1, 2))},
        "a prompt,",
        1,
    ),
    "a cache that fails from the third step on": (
        zeroed_when(lambda x: past_of(x) >= 8, "present"),
        "a prompt,",
        3,
    ),
    "one sample's cache for all": ({"before": each("past_", _first_sample)}, "a batch", 1),
    "positions that restart": (positions(lambda p, x: p - p[:, :1]), "a prompt,", 1),
    "one position for a whole chunk": (
        positions(lambda p, x: p[:, :1] + 0 * p if past_of(x) else p),
        "a prompt in chunks",
        1,
    ),
    "a mask that is ignored on the left": (mask(lambda m, x: m * 0 + 1), "a batch padded", 0),
    "padding that is forgotten after the prompt": (
        mask(lambda m, x: m * 0 + 1 if past_of(x) else m),
        "a batch padded",
        1,
    ),
    "a prompt of one token": (
        zeroed_when(lambda x: new_of(x) == 1 and not past_of(x)),
        "a prompt of one token",
        0,
    ),
}
