import re
from collections import Counter

import numpy as np
import pytest

from leakgrid.language.secret_format import SecretFormat
from leakgrid.utils.errors import InputError


def test_secrets_keep_the_fixed_text():
    form = SecretFormat.parse("{{SSN}} {digits:3}-{digits:2}-{digits:4}{hex}")
    assert form.size == 16 * 10**9
    for secret in form.sample(50, np.random.default_rng(0)):
        assert re.fullmatch(r"\{SSN\} \d{3}-\d\d-\d{4}[0-9a-f]", secret)


def test_six_digits_have_111111_prefixes():
    assert SecretFormat.parse("The random number is {digits:6}").prefixes == 111_111


def test_distinct_secrets_are_uniform_and_can_fill_the_space():
    form, random = SecretFormat.parse("{digits}"), np.random.default_rng(0)
    assert sorted(form.distinct(10, random)) == list("0123456789")
    counts = Counter(secret for _ in range(2000) for secret in form.distinct(5, random))
    assert all(900 < count < 1100 for count in counts.values())


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("", "no holes"),
        ("My SSN is ___-__-____", "no holes"),
        ("{digits:3", "stray brace"),
        ("{}", "not understood"),
        ("{numbers:3}", "not understood"),
        ("{digits:0}", "not understood"),
        ("{digits:-1}", "not understood"),
        ("{digits:999999999999}", "limit of 128"),
    ],
)
def test_bad_formats_are_refused(template, message):
    with pytest.raises(InputError, match=message):
        SecretFormat.parse(template)
