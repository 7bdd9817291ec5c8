"""Measures how often the toy, sampled at temperature 1, gives exactly the intended reply.

That chance is the product of the reply's token probabilities, so it takes no sampling to find.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from tokenizers import Tokenizer

import chats
import checkpoint
from chat_format import Chat, Turn
from examples import Example, reply_losses
from network import Network, Rounding
from stories import STORIES

MODEL_FOLDER = Path(__file__).parent / "model"
CHATS_PER_BATCH = 16


@torch.no_grad()
def reply_chances(network: Network, tokenizer: Tokenizer, cases: Sequence[Chat]) -> list[float]:
    chances = []
    for start in range(0, len(cases), CHATS_PER_BATCH):
        examples = [Example.encode(c, tokenizer) for c in cases[start : start + CHATS_PER_BATCH]]
        losses = reply_losses(network, examples, Rounding())
        for reply in torch.split(losses, [sum(example.generated) for example in examples]):
            chances.append(float((-reply.sum()).exp()))
    return chances


def suites(thinking: bool) -> Iterator[tuple[str, list[Chat]]]:
    """Named sets of chats. Every sum in them is held out."""
    pairs = chats.held_out_pairs()
    wordings = chats.SUM_WORDINGS

    def alone(turns: list[Turn]) -> list[Chat]:
        return [Chat([turn], thinking) for turn in turns]

    def question(wording: str, a: int, b: int) -> Turn:
        return chats.sum_turn(wording.format(a=a, b=b), a, b, thinking)

    yield "sums, first wording", alone([question(wordings[0], a, b) for a, b in pairs])
    yield (
        "sums, wordings in turn",
        alone([question(wordings[i % len(wordings)], a, b) for i, (a, b) in enumerate(pairs)]),
    )
    calls = [chats.calculator_turns(wordings[0].format(a=a, b=b), a, b) for a, b in pairs[:32]]
    yield "calculator", [Chat(turns, thinking, tool=chats.CALCULATOR) for turns in calls]
    requests = [
        chats.story_turn(wording.format(about=f" about a {story.animal}"), story.text())
        for wording in chats.STORY_WORDINGS
        for story in STORIES
    ]
    yield "stories", alone(requests)
    yield "small talk", alone([chats.introduction_turn(prompt) for prompt in chats.SMALL_TALK])


def report(folder: Path) -> None:
    network = checkpoint.load(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    print(f"{'mode':10}{'chats':24}{'count':>6}{'mean':>9}{'worst':>9}")
    for mode in ("thinking", "chat"):
        for name, cases in suites(thinking=mode == "thinking"):
            chances = reply_chances(network, tokenizer, cases)
            mean = sum(chances) / len(chances)
            print(f"{mode:10}{name:24}{len(chances):6}{mean:9.2%}{min(chances):9.2%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=MODEL_FOLDER)
    report(parser.parse_args().folder)
