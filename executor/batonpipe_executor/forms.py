"""Checks that stored JSON has the form that its readers rely on.

A form is a type; a list of forms, one for each item; a tuple of one form, for any number of items;
`Maybe` a form; or a dict of forms, whose key `str` is any key, and whose "name?" may be absent.
"""

import math
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Maybe:
    form: Any


def has_form(value: Any, form: Any) -> bool:
    if form is int:
        return type(value) is int and 0 <= value < 2**64
    if form is float:
        return type(value) is float and math.isfinite(value)
    if isinstance(form, Maybe):
        return value is None or has_form(value, form.form)
    if isinstance(form, tuple):
        return isinstance(value, list) and all(has_form(item, form[0]) for item in value)
    if isinstance(form, list):
        is_alike = isinstance(value, list) and len(value) == len(form)
        return is_alike and all(map(has_form, value, form))
    if not isinstance(form, dict):
        return isinstance(value, form)
    if not isinstance(value, dict):
        return False
    if str in form:
        return all(has_form(item, form[str]) for item in value.values())
    names = {name.rstrip("?"): name for name in form}
    return all(
        has_form(value[name], form[full]) if name in value else name != full
        for name, full in names.items()
    )
