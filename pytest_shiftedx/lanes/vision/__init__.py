"""The vision lane: questions about drawn pictures, in pairs that differ in nothing but the pictures."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import count, islice
from typing import Any

from pydantic import Field

from pytest_shiftedx.endpoint.messages import Prompt, Reply
from pytest_shiftedx.grading.answer_kinds import NUMBER
from pytest_shiftedx.grading.answers import FORM, GRADER_VERSION, grade_answer
from pytest_shiftedx.grading.grade import Grade
from pytest_shiftedx.lanes.case import Case, Lane
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.vision import scenes
from pytest_shiftedx.lanes.vision.scenes import SIDE, data_url
from pytest_shiftedx.records.base import Record

FAMILIES = {
    "ocr": scenes.ocr,
    "chart": scenes.chart,
    "spatial": scenes.spatial,
    "multi-image": scenes.multi_image,
}
SYSTEM = "You answer questions about pictures."


@dataclass(frozen=True, kw_only=True)
class VisionCase(Case):
    """A question about drawn pictures."""

    pair: str
    question: str
    scene: scenes.Scene

    @property
    def text(self) -> str:
        return f"{self.question}\nReply with one JSON object: {FORM}"

    @property
    def prompt(self) -> Prompt:
        parts: list[dict[str, Any]] = [
            {"type": "image_url", "image_url": {"url": data_url(picture)}} for picture in self.scene.pictures
        ]
        return Prompt.of(SYSTEM, [*parts, {"type": "text", "text": self.text}])

    def task(self) -> Any:
        """What is drawn, since a PNG's bytes change with the library that compresses it."""
        return {"system": SYSTEM, "text": self.text, "side": SIDE, **asdict(self.scene)}

    @property
    def tokens(self) -> int:
        return 100 + 400 * len(self.scene.pictures)

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {"pair": self.pair}

    def grade(self, reply: Reply) -> Grade:
        return grade_answer(reply, self.scene.answer, NUMBER, [self.question])


class VisionSettings(Record):
    count: int = Field(default=16, ge=1, le=100_000, strict=True)


def _all_cases(seed: int) -> Iterator[VisionCase]:
    for number in count(1):
        for family, make in FAMILIES.items():
            question, twins = make(Dice(seed, "vision", family, number))
            pair = f"vision-{family}-{number:02}"
            critical = (family, number) == ("ocr", 1)  # plain reading: without it, nothing else can work
            for letter, scene in zip("ab", twins, strict=True):
                yield VisionCase(
                    id=pair + letter,
                    family=family,
                    critical=critical,
                    group=pair,
                    pair=pair,
                    question=question,
                    scene=scene,
                )


def make_cases(settings: VisionSettings, seed: int) -> Iterator[VisionCase]:
    return islice(_all_cases(seed), settings.count)


LANE = Lane(
    "vision",
    VisionSettings,
    make_cases,
    title="Vision",
    needs_images=True,
    generated=True,
    grader_version=GRADER_VERSION,
)
