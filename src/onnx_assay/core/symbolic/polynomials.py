"""Polynomials with integer coefficients, over variables that are numbered."""

import math
from collections import Counter
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]
"""Variables in ascending order, each as often as its power."""
Terms: TypeAlias = dict[Monomial, int]
"""No coefficient is zero."""

MOST_TERMS = 128


def added(left: Terms, right: Terms, factor: int = 1) -> Terms:
    """`left + factor · right`."""
    result = dict(left)
    for monomial, coefficient in right.items():
        result[monomial] = result.get(monomial, 0) + factor * coefficient
        if not result[monomial]:
            del result[monomial]
    return result


def multiplied(left: Terms, right: Terms) -> Terms:
    result: Terms = {}
    for first, a in left.items():
        for second, b in right.items():
            monomial = tuple(sorted(first + second))
            result[monomial] = result.get(monomial, 0) + a * b
    return {monomial: coefficient for monomial, coefficient in result.items() if coefficient}


def without(monomial: Monomial, factor: Monomial) -> Monomial | None:
    """`monomial / factor`, if it divides."""
    rest = list(monomial)
    for variable in factor:
        if variable not in rest:
            return None
        rest.remove(variable)
    return tuple(rest)


def leading(terms: Terms) -> Monomial:
    """The greatest monomial, in an order that multiplication keeps."""
    return max(terms, key=lambda monomial: (len(monomial), monomial[::-1]))


def exact_quotient(dividend: Terms, divisor: Terms) -> Terms | None:
    result: Terms = {}
    head = leading(divisor)
    while dividend and len(result) < MOST_TERMS:
        top = leading(dividend)
        monomial = without(top, head)
        if monomial is None or dividend[top] % divisor[head]:
            return None
        result[monomial] = dividend[top] // divisor[head]
        dividend = added(dividend, multiplied({monomial: result[monomial]}, divisor), -1)
    return None if dividend else result


def common_monomial(*polynomials: Terms) -> Monomial:
    monomials = [monomial for terms in polynomials for monomial in terms]
    shared = Counter(monomials[0])
    for monomial in monomials[1:]:
        shared &= Counter(monomial)
    return tuple(sorted(shared.elements()))


def split(terms: Terms) -> tuple[int, Terms, int]:
    """As `factor · core + offset`, with one core for all that differ only in those two numbers."""
    varying = {monomial: coefficient for monomial, coefficient in terms.items() if monomial}
    factor = math.gcd(*varying.values()) * (1 if varying[leading(varying)] > 0 else -1)
    return factor, {key: value // factor for key, value in varying.items()}, terms.get((), 0)


def linear_in(terms: Terms, variable: int) -> tuple[Terms, Terms] | None:
    """As `slope · variable + rest`, if the variable has no higher power."""
    slope: Terms = {}
    rest: Terms = {}
    for monomial, coefficient in terms.items():
        if monomial.count(variable) > 1:
            return None
        if variable in monomial:
            slope[tuple(other for other in monomial if other != variable)] = coefficient
        else:
            rest[monomial] = coefficient
    return slope, rest
