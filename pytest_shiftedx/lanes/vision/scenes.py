"""The vision lane's pictures. Each family makes one question, and two scenes that answer it differently.

A picture is a list of marks, which can be hashed without Pillow and drawn with it. Every answer is a number
that only the picture shows, so a guess is worth about one in 7,000 or less.
"""

import base64
import io
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Literal

from pytest_shiftedx.lanes.dice import Dice

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

SIDE = 512
Form = Literal["square", "circle", "triangle", "frame"]
PAINTS = {"grey": "#909090", "red": "#dc1e1e", "green": "#14a03c", "blue": "#1e50dc"}


@dataclass(frozen=True)
class Shape:
    form: Form
    paint: str
    box: tuple[int, int, int, int]
    """Left, top, right and bottom."""


@dataclass(frozen=True)
class Label:
    text: str
    centre: tuple[int, int]
    size: int


Picture = list[Shape | Label]


def _write(pen: "ImageDraw", label: Label) -> None:
    """Letters stand at a fixed pitch, so that none touch and no layout engine has a say."""
    from PIL import ImageFont

    font = ImageFont.load_default(label.size)  # embedded in Pillow itself
    pitch = label.size * (13 if label.text.isdigit() else 16) // 20
    x, y = label.centre
    for place, letter in enumerate(label.text):
        pen.text((x + pitch * (2 * place + 1 - len(label.text)) // 2, y), letter, "black", font, anchor="mm")


def data_url(picture: Picture) -> str:
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (SIDE, SIDE), "white")
    pen = ImageDraw.Draw(image)
    for mark in picture:
        match mark:
            case Label():
                _write(pen, mark)
            case Shape("square", paint, box):
                pen.rectangle(box, PAINTS[paint])
            case Shape("frame", paint, box):
                pen.rectangle(box, outline=PAINTS[paint], width=2)
            case Shape("circle", paint, box):
                pen.ellipse(box, PAINTS[paint])
            case Shape("triangle", paint, (left, top, right, bottom)):
                pen.polygon([(left, bottom), ((left + right) // 2, top), (right, bottom)], PAINTS[paint])
    png = io.BytesIO()
    image.save(png, "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


NUMBERS = range(3000, 10_000)  # none looks like a year or a place in a list
FIELDS = ("ORDER", "BATCH", "CRATE", "DEPOT", "ROUTE", "TRUCK")
RANKS = {"tallest": -1, "shortest": 0, "second tallest": -2, "second shortest": 1}
FORMS: tuple[Form, ...] = ("circle", "square", "triangle")
STEPS = {"above": (-1, 0), "below": (1, 0), "to the left of": (0, -1), "to the right of": (0, 1)}


@dataclass(frozen=True)
class Scene:
    pictures: list[Picture]
    answer: str


Pair = tuple[str, list[Scene]]


def _numbers(dice: Dice, count: int, within: range = NUMBERS) -> list[str]:
    return [str(number) for number in dice.sample(within, count)]


def ocr(dice: Dice) -> Pair:
    """A shipping label with four numbered fields."""
    fields = dice.sample(FIELDS, 4)
    asked, numbers = dice.pick(fields), _numbers(dice, 8, range(100_000, 1_000_000))
    scenes = []
    for values in (numbers[:4], numbers[4:]):
        lines = dict(zip(dice.shuffled(fields), values, strict=True))
        picture: Picture = [Shape("frame", "grey", (24, 24, 487, 487))]
        for row, (field, value) in enumerate(lines.items()):
            picture += [Label(field, (140, 106 + 100 * row), 44), Label(value, (360, 106 + 100 * row), 44)]
        scenes.append(Scene([picture], lines[asked]))
    return f"What number is printed next to {asked} on this label?", scenes


def chart(dice: Dice) -> Pair:
    """Five bars. The twins share their labels, so reading alone does not help."""
    rank, labels = dice.pick(list(RANKS)), _numbers(dice, 5)
    scenes = []
    for answer in dice.sample(labels, 2):
        rising = dice.shuffled(label for label in labels if label != answer)
        rising.insert(RANKS[rank] % len(labels), answer)
        heights = dict(zip(rising, sorted(dice.sample(range(60, 421, 45), 5)), strict=True))
        picture: Picture = [Shape("square", "grey", (8, 441, 503, 443))]
        for place, label in enumerate(labels):
            x = 60 + 98 * place
            picture += [Shape("square", "blue", (x - 32, 440 - heights[label], x + 32, 440))]
            picture += [Label(label, (x, 474), 30)]
        scenes.append(Scene([picture], answer))
    return f"Each bar has a shop's number under it. What is the number under the {rank} bar?", scenes


def spatial(dice: Dice) -> Pair:
    """A grid of nine different shapes. The twins share their numbers, and the shapes move."""
    cells = list(product(range(3), repeat=2))
    numbers = dict(zip(cells, _numbers(dice, 9), strict=True))
    anchor, *others = dice.shuffled(product(("red", "green", "blue"), FORMS))
    relation = dice.pick(list(STEPS))
    down, across = STEPS[relation]
    scenes = []
    for row, column in dice.sample([(r, c) for r, c in cells if (r + down, c + across) in numbers], 2):
        shapes = dice.shuffled(others)
        shapes.insert(cells.index((row, column)), anchor)
        picture: Picture = []
        for (r, c), (paint, form) in zip(cells, shapes, strict=True):
            x, y = 16 + 160 * c, 16 + 160 * r
            picture += [
                Shape("frame", "grey", (x, y, x + 160, y + 160)),
                Shape(form, paint, (x + 42, y + 18, x + 118, y + 94)),
                Label(numbers[r, c], (x + 80, y + 126), 32),
            ]
        scenes.append(Scene([picture], numbers[row + down, column + across]))
    return f"What number is in the cell directly {relation} the cell with the {' '.join(anchor)}?", scenes


def multi_image(dice: Dice) -> Pair:
    """Two lists that differ in one number. The twins show the same two pictures in opposite order."""
    one, other, *shared = _numbers(dice, 6)
    pictures: list[Picture] = [
        [Label(number, (256, 76 + 90 * row), 56) for row, number in enumerate(dice.shuffled([own, *shared]))]
        for own in (one, other)
    ]
    question = "Which number is in the second picture but not in the first?"
    return question, [Scene(pictures, other), Scene(pictures[::-1], one)]
