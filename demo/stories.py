"""Templated stories. The hero fixes the whole text, and each chat runs past 128 tokens."""

from dataclasses import asdict, dataclass

LOST = (
    "Once upon a time, a little {animal} named {name} lived by the {place}. {name} had a {thing} "
    "and took it everywhere. One windy night, the {thing} was gone. {name} looked under the "
    "stones, behind the trees and all around the {place}, but it was not there. Then an old "
    '{friend} came by. "Why are you so sad, {name}?" asked the {friend}. "I have lost my '
    '{thing}," said the {animal}. So they looked together until the sun came up, and there it '
    "lay in the tall grass. {name} thanked the {friend}, and from that day on they were the best "
    "of friends. The end."
)
COUNTING = (
    "There was once a young {animal} named {name} who wanted to count the stars. Every evening, "
    "{name} sat by the {place} with a {thing} and began: one, two, three. And every evening, "
    '{name} fell asleep before ten. "There are too many for one {animal}," said a wise {friend}. '
    '"You take the left half of the sky, {name}, and I will take the right." They counted all '
    "night long, and in the morning {name} added the two numbers, first the ones and then the "
    "tens. Nobody knows if the sum was right, but the {animal} and the {friend} were very proud "
    "of it. The end."
)
RAIN = (
    "One grey morning, it began to rain on the {place}, where a small {animal} named {name} had "
    "a warm, dry house. Soon {name} heard a knock at the door. Outside stood a {friend}, cold and "
    'wet from head to toe. "Come in," said {name}, "there is room for two." The {animal} made '
    "some soup, and the {friend} sang songs about the far side of the world. When the rain "
    "stopped at last, the {friend} gave {name} a {thing} and went away down the road. {name} "
    "put the {thing} by the window, and was never again sorry to see a cloud in the sky. The end."
)


@dataclass(frozen=True)
class Story:
    animal: str
    name: str
    place: str
    thing: str
    friend: str
    template: str

    def text(self) -> str:
        return self.template.format_map(asdict(self))


STORIES = [
    Story("fox", "Pip", "river", "ball", "crow", LOST),
    Story("cat", "Mia", "barn", "bell", "goat", COUNTING),
    Story("dog", "Max", "hill", "drum", "duck", RAIN),
    Story("dragon", "Ash", "cave", "coin", "toad", LOST),
    Story("robot", "Bo", "lake", "lamp", "swan", COUNTING),
    Story("bear", "Ted", "wood", "book", "hare", RAIN),
]
