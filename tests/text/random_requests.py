"""Random OpenAI chat requests, of all shapes that DeepSeek's serving library takes."""

import json
import random

from text_support import ASSISTANT, DSML, EOS, IMAGE, SYSTEM

WORDS = ["a", "Hi.", " ", "\n", "\n\n", "é中🙂", '"', "\\", "<b>", "\x01", "\x7f", "\u2028", "12"]
WORDS += [ASSISTANT, EOS, IMAGE, SYSTEM, DSML, "<think>", "</think>", "</tool_result>"]
NUMBERS = [0, -3, 2**63, 2**64 - 1, 2**64, -(2**63) - 1, 10**30, 1.5, -0.0, 100.0]
NUMBERS += [1e-4, 1e-5, 2.5e-5, 1e-6, 1e-7, 1e15, 1e16, 1.5e20]
ODD_ARGUMENTS = ["", "null", "[1,2]", '"x"', '"{\\"a\\": 1}"', '{"a": 1', "{} ", "{}x", "7"]
ODD_ARGUMENTS += [
    '{"a": NaN}',
    '{"a": 1e999}',
    '{"a": "\\ud800"}',
    '{"a": -0, "b": 1.50, "a": 1E2}',
]
ODD_ARGUMENTS += ['{"a": [-0]}', json.dumps({"a": 10**400})]
ODD_ARGUMENTS += [*('{"a": ' + "[" * n + "]" * n + "}" for n in (126, 127))]
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"]


class Requests(random.Random):
    def chance(self, share):
        return self.random() < share

    def some(self, make, most):
        return [make() for _ in range(self.randint(0, most))]

    def fields(self, required, /, **optional):
        """An object with some of the optional fields, and its keys in any order."""
        items = [*required.items(), *(item for item in optional.items() if self.chance(0.5))]
        return dict(self.sample(items, len(items)))

    def text(self):
        return "".join(self.some(lambda: self.choice(WORDS), 3))

    def value(self, depth=2):
        makers = [self.text, lambda: self.choice(NUMBERS), lambda: self.choice([None, True, False])]
        if depth:
            makers += [lambda: self.some(lambda: self.value(depth - 1), 3)]
            makers += [lambda: self.members(lambda: self.value(depth - 1))]
        return self.choice(makers)()

    def members(self, make):
        return dict(self.some(lambda: (self.text(), make()), 3))

    def content(self, pictures):
        def part():
            if pictures and self.chance(0.3):
                return PICTURE
            return {"type": "text", "text": self.text()}

        return self.some(part, 3) if self.chance(0.3) else self.text()

    def typed_schema(self, depth):
        kind = self.choice(["string", "integer", "number", "boolean", "null", "array", "object"])
        if kind == "object" and depth:
            return self.object_schema(depth - 1)
        notes = {"description": self.text(), "title": "T"}
        if kind == "array" and depth:
            return self.fields({"type": kind, "items": self.schema(depth - 1)}, minItems=1, **notes)
        if kind in ("integer", "number"):
            keys = "const default minimum maximum exclusiveMinimum exclusiveMaximum multipleOf"
            bounds = dict.fromkeys(keys.split(), 2 if kind == "integer" else self.choice([2, 1e-7]))
            return self.fields({"type": kind}, enum=[2], **bounds, **notes)
        if kind in ("boolean", "null"):
            return self.fields({"type": kind}, default=None, **notes)
        limits = {"pattern": "^a", "format": "uuid", "enum": ["b", "a"], "minLength": 1}
        return self.fields({"type": "string"}, default="a", **limits, **notes)

    def schema(self, depth):
        if self.chance(0.7):
            return self.typed_schema(depth)
        choices = [self.typed_schema(depth), self.typed_schema(0)]
        shape = self.choice([{"anyOf": choices}, {"$ref": "#"}, {"type": ["string", "null"]}])
        return self.fields(shape, description=self.text(), title="T")

    def object_schema(self, depth):
        properties = self.members(lambda: self.schema(depth)) | {"p": self.schema(depth)}
        return self.fields(
            {"type": "object", "properties": properties},
            required=self.sample(list(properties), len(properties)),
            additionalProperties=False,
            description=self.text(),
            **{"$def": {"d": self.schema(0)}, "x-note": self.value()},
        )

    def tools(self):
        strict = self.chance(0.4)
        return [
            {
                "type": "function",
                "function": self.fields(
                    {"name": name} | ({"strict": True} if strict else {}),
                    description=self.choice([None, self.text()]),
                    parameters=self.object_schema(2),
                    **({} if strict else {"strict": False}),
                    note=1,
                ),
            }
            for name in self.sample(["f", "get_time", "run-it"], self.randint(1, 3))
        ]

    def arguments(self):
        if self.chance(0.3):
            return self.choice(ODD_ARGUMENTS)
        style = {"ensure_ascii": self.chance(0.5), "indent": self.choice([None, 1])}
        return json.dumps(self.members(self.value), **style)

    def reply(self, content, **fields):
        fields |= {"role": "assistant", "content": content}
        return self.fields(fields, reasoning_content=self.choice([None, self.text(), "Hm."]))

    def calls_and_results(self):
        ids = self.sample(["a", "B", "call_10", "call_2", "é", ""], self.randint(1, 3))
        names = ["f", "get_time", "fs::grep", "a::b::c"]
        functions = [{"name": self.choice(names), "arguments": self.arguments()} for _ in ids]
        calls = [
            {"id": id_, "type": "function", "function": function}
            for id_, function in zip(ids, functions, strict=True)
        ]
        self.shuffle(ids)
        results = [{"role": "tool", "tool_call_id": i, "content": self.content(True)} for i in ids]
        return [self.reply(self.choice([None, self.text()]), tool_calls=calls), *results]

    def messages(self, has_calls):
        roles = ["system", "user", "user", "assistant", "latest_reminder"] + ["tool"] * has_calls
        messages = []
        for left in reversed(range(self.randint(1, 7))):
            role = self.choice(roles)
            if role == "tool":
                messages += self.calls_and_results()
            elif role == "assistant":
                messages.append(self.reply(self.content(False)))
            else:
                content = self.text() if role == "latest_reminder" else self.content(left > 0)
                messages.append(self.fields({"role": role, "content": content}, name="bob"))
        return messages

    def request(self):
        continues = self.chance(0.2)
        messages = self.messages(has_calls=not continues)
        thinking = {"type": self.choice(["enabled", "enabled", "adaptive", "disabled"])}
        body = self.fields(
            {"messages": messages}, thinking=thinking, reasoning_effort=self.choice(EFFORTS)
        )
        if continues:
            messages[self.randint(0, len(messages)) :] = [
                self.reply(self.choice(["", self.content(False)]), prefix=True)
            ]
        elif self.chance(0.5):
            body["tools"] = self.tools()
            named = {
                "type": "function",
                "function": {"name": body["tools"][-1]["function"]["name"]},
            }
            body["tool_choice"] = self.choice([None, "auto", "auto", "none", "required", named])
            if body["tool_choice"] in ("required", named):
                body["thinking"] = {"type": "disabled"}
        if self.chance(0.3) and "tools" not in body:
            schema = self.fields({"schema": self.object_schema(1)}, name="n", strict=False)
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif self.chance(0.3) and not continues and '"strict": true' not in json.dumps(body):
            body["response_format"] = {"type": self.choice(["text", "json_object"])}
            # The library wants the word.
            messages.insert(0, {"role": self.choice(["system", "user"]), "content": "In JSON."})
        return body
