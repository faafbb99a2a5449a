"""Fifty extraction prompts made from templates, each with its schema and its right answer."""

import random
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Contact(Closed):
    name: str
    email: str = Field(pattern=r"^[a-z.]+@[a-z]+\.[a-z]+$")


class Person(Closed):
    name: str
    age: int = Field(ge=0, le=120)


class Order(Closed):
    item: str
    quantity: int = Field(ge=1)


class Review(Closed):
    sentiment: Literal["positive", "negative"]
    stars: int = Field(ge=1, le=5)


class Trip(Closed):
    cities: list[str] = Field(min_length=2, max_length=2)


NAMES = [
    "Ana Silva",
    "Tom Baker",
    "Mei Chen",
    "Omar Haddad",
    "Eva Novak",
    "Raj Patel",
    "Lucy Moore",
    "Ivan Petrov",
    "Sara Cohen",
    "Ken Sato",
]
ITEMS = ["chairs", "lamps", "cables", "mugs", "desks", "pens", "bolts", "towels", "plates", "boxes"]
CITIES = ["Paris", "Lisbon", "Oslo", "Cairo", "Tokyo", "Lima", "Rome", "Dublin", "Seoul", "Vienna"]


def cases():
    pick = random.Random(1)
    for name, item in zip(NAMES, ITEMS, strict=True):
        email = f"{name.lower().replace(' ', '.')}@{pick.choice(['mail', 'acme'])}.com"
        age, quantity = pick.randint(18, 90), pick.randint(2, 40)
        stars, cities = pick.choice([1, 2, 4, 5]), pick.sample(CITIES, 2)
        review = Review(sentiment="positive" if stars > 3 else "negative", stars=stars)
        verb = "love" if stars > 3 else "hate"
        for text, answer in [
            (f"Write to {name} at {email}.", Contact(name=name, email=email)),
            (f"{name} turned {age} last week.", Person(name=name, age=age)),
            (f"Please send us {quantity} {item}.", Order(item=item, quantity=quantity)),
            (f"I {verb} these {item}. {stars} stars.", review),
            (f"We fly from {cities[0]} to {cities[1]}.", Trip(cities=cities)),
        ]:
            yield f"Extract the data: {text}", answer
