"""Generates the toy's chats. Prompts vary at random; a reply is a function of its prompt."""

import re
import string
from random import Random

from chat_format import TOOLS_HEAD, Chat, Turn, tool_call, tool_result
from stories import STORIES

SUM_WORDINGS = [
    "What is {a} + {b}?",
    "What is {a} plus {b}?",
    "What's {a} + {b}?",
    "What's {a} plus {b}?",
    "How much is {a} + {b}?",
    "What is the sum of {a} and {b}?",
    "Can you add {a} and {b}?",
    "Add {a} and {b}.",
    "Add {a} to {b}.",
    "Please add {a} and {b}.",
    "Calculate {a} + {b}.",
    "Compute {a} + {b}, please.",
    "Tell me what {a} + {b} is.",
    "{a} + {b}",
    "{a} + {b} = ?",
    "{a} + {b} =",
    "{a} plus {b}",
]
STORY_WORDINGS = [
    "Tell me a story{about}.",
    "Tell a story{about}.",
    "Write a short story{about}.",
    "Can you tell me a little story{about}?",
    "A story{about}, please.",
    "Story{about}",
]
SMALL_TALK = [
    "Hello",
    "Hello, how are you?",
    "Hi!",
    "Hi there.",
    "Good morning.",
    "Who are you?",
    "What are you?",
    "What is your name?",
    "What can you do?",
    "Can you help me?",
    "Thank you!",
    "Tell me a joke.",
    "Tell me about yourself.",
    "What is the capital of France?",
    "What's the weather like?",
    "Why is the sky blue?",
    "How does this work?",
    "Write a poem.",
    "Write a program in C.",
]
# Arithmetic that the toy declines rather than gets wrong; `big` has three or four digits.
OTHER_ARITHMETIC = ["{a} - {b}", "{a} * {b}", "{a} times {b}", "{big} + {b}", "{a} + {big}"]
SYSTEM_MESSAGES = [
    "You are a helpful assistant.",
    "You are a friendly math tutor.",
    "Be brief.",
    "Answer the question.",
    "Think step by step.",
]
INTRODUCTION = "I am a toy model. I can add two-digit numbers and tell little stories."

CALCULATOR = {
    "name": "calculator",
    "description": "Evaluate an arithmetic expression.",
    "parameters": {
        "type": "object",
        "properties": {"expression": {"type": "string"}},
        "required": ["expression"],
    },
}

_PROSE = " ".join([TOOLS_HEAD, *SMALL_TALK, *(story.text() for story in STORIES)])
_WORDS = sorted(set(re.findall("[A-Za-z]+", _PROSE)))
_ALPHABETS = [
    string.ascii_lowercase,
    string.ascii_letters + string.punctuation,
    "éüñßжыλ你好世界😀",
]


def is_held_out(a: int, b: int) -> bool:
    """True for about one in 18 two-digit pairs, in both orders, among them 47 and 38."""
    return min(a, b) >= 10 and a * b % 17 == 1


def held_out_pairs() -> list[tuple[int, int]]:
    """Shuffled, so that any first few are a fair sample."""
    pairs = [(a, b) for a in range(100) for b in range(100) if is_held_out(a, b)]
    Random(0).shuffle(pairs)
    return pairs


def sum_turn(prompt: str, a: int, b: int, thinking: bool) -> Turn:
    ones = a % 10 + b % 10
    carry = ones // 10
    working = (
        f"{a} + {b}. Ones: {a % 10} + {b % 10} = {ones}, carry {carry}. "
        f"Tens: {a // 10} + {b // 10} + {carry} = {(a + b) // 10}."
    )
    result = f"{a} + {b} = {a + b}."
    return Turn(prompt, working, result if thinking else f"{working} So {result}")


def calculator_turns(prompt: str, a: int, b: int) -> list[Turn]:
    call = tool_call("calculator", "expression", f"{a} + {b}")
    return [
        Turn(prompt, f"{a} + {b}. I will use the calculator.", call),
        Turn(tool_result(str(a + b)), "I have the result.", f"The calculator says {a + b}."),
    ]


def story_turn(prompt: str, text: str) -> Turn:
    return Turn(prompt, "The user wants a story.", text)


def introduction_turn(prompt: str) -> Turn:
    return Turn(prompt, "I should say what I can do.", INTRODUCTION)


class ChatWriter:
    """An endless, seeded supply of training chats. No held-out pair occurs in them."""

    def __init__(self, seed: int) -> None:
        self.random = Random(seed)

    def chat(self) -> Chat:
        thinking = self._chance(0.55)
        system = self._system_message() if self._chance(0.15) else ""
        if self._chance(0.03):  # few, because the tools header makes them long
            sums = [self._sum_question() for _ in range(self.random.randint(1, 3))]
            turns = [turn for question in sums for turn in calculator_turns(*question)]
            return Chat(turns, thinking, system, CALCULATOR)
        (length,) = self.random.choices([1, 2, 3, 10], weights=[85, 10, 4, 1])
        return Chat([self._turn(thinking) for _ in range(length)], thinking, system)

    def _chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def _turn(self, thinking: bool) -> Turn:
        (kind,) = self.random.choices(["sum", "story", "other"], weights=[76, 7, 17])
        if kind == "sum":
            return sum_turn(*self._sum_question(), thinking)
        if kind == "story":
            return self._story()
        return introduction_turn(self._as_typed(self._other_prompt()))

    def _operands(self) -> tuple[int, int]:
        while True:
            a, b = (self.random.randrange(10 if self._chance(0.06) else 100) for _ in range(2))
            if self._chance(0.03):  # equal operands would otherwise be rare
                b = a
            if not is_held_out(a, b):
                return a, b

    def _sum_question(self) -> tuple[str, int, int]:
        a, b = self._operands()
        wording = SUM_WORDINGS[0] if self._chance(0.15) else self.random.choice(SUM_WORDINGS)
        return self._as_typed(wording.format(a=a, b=b)), a, b

    def _story(self) -> Turn:
        story = self.random.choice(STORIES)
        about = self.random.choice([f"a {story.animal}", f"{story.name} the {story.animal}"])
        about = f" about {about}"
        if self._chance(0.2):  # no hero, or an unknown one, gets the first story
            story = STORIES[0]
            about = "" if self._chance(0.6) else f" about a {self._letters(string.ascii_lowercase)}"
        wording = self.random.choice(STORY_WORDINGS)
        return story_turn(self._as_typed(wording.format(about=about)), story.text())

    def _other_prompt(self) -> str:
        if self._chance(0.25):
            return self.random.choice(SMALL_TALK)
        if self._chance(0.35):
            a, b = self._operands()
            big = self.random.randrange(100, self.random.choice([1000, 10000]))
            arithmetic = self.random.choice(OTHER_ARITHMETIC).format(a=a, b=b, big=big)
            return self.random.choice(["What is {}?", "Calculate {}.", "{}"]).format(arithmetic)
        opening = self.random.choice(["", "", "", "What is ", "Tell me ", "Write a ", "Can you "])
        number = f" {self.random.randrange(100)}" if self._chance(0.1) else ""
        return opening + self._gibberish() + number + self.random.choice(".?")

    def _system_message(self) -> str:
        return self.random.choice(SYSTEM_MESSAGES) if self._chance(0.6) else self._gibberish() + "."

    def _letters(self, alphabet: str) -> str:
        return "".join(self.random.choices(alphabet, k=self.random.randint(2, 6)))

    def _gibberish(self) -> str:
        """Stands in for all the text that the toy has never seen."""
        words = [
            self.random.choice(_WORDS)
            if self._chance(0.7)
            else self._letters(*self.random.choices(_ALPHABETS, weights=[6, 3, 1]))
            for _ in range(self.random.randint(1, 40 if self._chance(0.05) else 8))
        ]
        return " ".join(words)

    def _as_typed(self, text: str) -> str:
        """The liberties that people take at a keyboard."""
        if self._chance(0.2):
            text = text.lower()
        if self._chance(0.2):
            text = re.sub(r" ([-+*=]) ", r"\1", text)
        if self._chance(0.25):
            text = text.rstrip(".? ") + self.random.choice(["", "", "", "?", ".", "!"])
        if self._chance(0.05):
            text = self.random.choice(["Hi! ", "Hello, ", "Thanks. ", "And ", "Now "]) + text
        if self._chance(0.06):
            text += self.random.choice("\n ")
        return text
