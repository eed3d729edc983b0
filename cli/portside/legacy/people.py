"""Compares lists of people, in which `*` stands for everybody."""

from portside.parsing.values import ANYONE


def includes(people: list[str], others: list[str]) -> bool:
    return ANYONE in people or set(others) <= set(people)


def intersect_people(people: list[str], others: list[str]) -> list[str]:
    return others if ANYONE in people else [person for person in people if includes(others, [person])]
